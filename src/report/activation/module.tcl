module-whatis "gpuenv environment $name"
# Environment Modules has `family` from 5.1.
if {[llength [info commands family]]} { family gpuenv }

# The command prints the variables of the environment's present generation, so a job keeps its stack.
# The record variable lists what the load set, so that an unload undoes exactly that, even after an upgrade.
if {[module-info mode remove]} {
    if {[info exists env($record)]} {
        foreach change [split $env($record) :] {
            if {[regexp {^(\w+)=(.*)$} $change -> variable directory]} {
                prepend-path $variable $directory
            } else {
                setenv $change ""
            }
        }
    }
    setenv $record ""
    setenv GPUENV_ENV $name
} elseif {![module-info mode whatis] && ![module-info mode help]} {
    set answer [exec /bin/sh -c $command]
    if {[string first GPUENV_ENV= $answer] < 0} {
        error "gpuenv cannot load the environment $name: $answer"
    }
    set changes {}
    foreach line [split $answer "\n"] {
        if {![regexp {^(\w+)=(.+)$} $line -> variable value] || [lsearch -exact $ignored $variable] >= 0} {
            continue
        }
        if {[lsearch -exact $lists $variable] < 0} {
            setenv $variable $value
            lappend changes $variable
            continue
        }
        foreach directory [lreverse [split $value :]] {
            prepend-path $variable $directory
            lappend changes $variable=$directory
        }
    }
    setenv $record [join $changes :]
    setenv GPUENV_ENV $name
}
