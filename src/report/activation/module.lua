family("gpuenv")

-- The link is followed at each load. The paths that it gives are those of one generation, so a job keeps its stack.
-- GPUENV_MODULE says what a load has set, so that an unload takes back the same after the link has moved.
if mode() == "unload" then
    for change in (os.getenv("GPUENV_MODULE") or ""):gmatch("[^:]+") do
        local variable, folder = change:match("^([%w_]+)=(.*)$")
        if variable then prepend_path(variable, folder) else setenv(change, "") end
    end
    setenv("GPUENV_MODULE", "")
    setenv("GPUENV_ENV", name)
elseif mode() == "load" or mode() == "show" then
    local answer = capture("/usr/bin/env -i PATH= /bin/sh " .. launcher .. " /usr/bin/env GPUENV_ENV= 2>&1")
    if not answer:find("GPUENV_ENV=", 1, true) then
        LmodError("gpuenv cannot load the environment " .. name .. ": " .. answer)
    end
    local function has(list, word) return (" " .. list .. " "):find(" " .. word .. " ", 1, true) end
    local changes = {}
    for line in answer:gmatch("[^\n]+") do
        local variable, value = line:match("^([%w_]+)=(.+)$")
        if variable and has(lists, variable) then
            local folders = {}
            for folder in value:gmatch("[^:]+") do table.insert(folders, 1, folder) end
            for _, folder in ipairs(folders) do
                if not isDir(folder) then
                    LmodError("gpuenv cannot load the environment " .. name .. ": " .. folder .. " is gone or unreadable")
                end
                prepend_path(variable, folder)
                table.insert(changes, variable .. "=" .. folder)
            end
        elseif variable and not has(ignored, variable) then
            setenv(variable, value)
            table.insert(changes, variable)
        end
    end
    setenv("GPUENV_MODULE", table.concat(changes, ":"))
    setenv("GPUENV_ENV", name)
end
