-- Events on their way to the audit log.

local function audit(event) end
