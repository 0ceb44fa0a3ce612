whatis("gpuenv environment " .. name)
family("gpuenv")

-- The command prints the variables of the environment's present generation, so a job keeps its stack.
-- The record variable lists what the load set, so that an unload undoes exactly that, even after an upgrade.
if mode() == "unload" then
    for change in (os.getenv(record) or ""):gmatch("[^:]+") do
        local variable, directory = change:match("^([%w_]+)=(.*)$")
        if variable then prepend_path(variable, directory) else setenv(change, "") end
    end
    setenv(record, "")
    setenv("GPUENV_ENV", name)
elseif mode() == "load" or mode() == "show" then
    local answer = capture(command)
    if not answer:find("GPUENV_ENV=", 1, true) then
        LmodError("gpuenv cannot load the environment " .. name .. ": " .. answer)
    end
    local function has(list, word) return (" " .. list .. " "):find(" " .. word .. " ", 1, true) end
    local changes = {}
    for line in answer:gmatch("[^\n]+") do
        local variable, value = line:match("^([%w_]+)=(.+)$")
        if variable and has(lists, variable) then
            local directories = {}
            for directory in value:gmatch("[^:]+") do table.insert(directories, 1, directory) end
            for _, directory in ipairs(directories) do
                prepend_path(variable, directory)
                table.insert(changes, variable .. "=" .. directory)
            end
        elseif variable and not has(ignored, variable) then
            setenv(variable, value)
            table.insert(changes, variable)
        end
    end
    setenv(record, table.concat(changes, ":"))
    setenv("GPUENV_ENV", name)
end
