-- Redis's and the store's room.

local function find_room(job) return true end
