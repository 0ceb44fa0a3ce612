if {[llength [info commands family]]} { family gpuenv }

# The link is followed at each load. The paths that it gives are those of one generation, so a job keeps its stack.
# GPUENV_MODULE says what a load has set, so that an unload takes back the same after the link has moved.
if {[module-info mode remove]} {
    if {[info exists env(GPUENV_MODULE)]} {
        foreach change [split $env(GPUENV_MODULE) :] {
            if {[regexp {^(\w+)=(.*)$} $change -> variable folder]} {
                prepend-path $variable $folder
            } else {
                setenv $change ""
            }
        }
    }
    setenv GPUENV_MODULE ""
    setenv GPUENV_ENV $name
} elseif {![module-info mode whatis] && ![module-info mode help]} {
    if {[catch {exec /usr/bin/env -i PATH= /bin/sh $launcher /usr/bin/env} answer]} {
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
        foreach folder [lreverse [split $value :]] {
            if {![file isdirectory $folder]} {
                error "gpuenv cannot load the environment $name: $folder is gone or unreadable"
            }
            prepend-path $variable $folder
            lappend changes $variable=$folder
        }
    }
    setenv GPUENV_MODULE [join $changes :]
    setenv GPUENV_ENV $name
}
