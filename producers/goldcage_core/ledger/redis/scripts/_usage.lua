-- Counts what tenants use.

local function count_submit(job, bytes) end
local function count_upload(tenant, bytes) end
local function count_attempt(job, attempt) end
local function count_result(job) end
