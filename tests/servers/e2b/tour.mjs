// A program for E2B's JavaScript SDKs.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { Sandbox } from "@e2b/code-interpreter";
import { CommandExitError, Template } from "e2b";

writeFileSync("hello.txt", "hello");
await Template.build(Template().fromBaseImage().copy("hello.txt", "/opt/"), "tour");
const sandbox = await Sandbox.create("tour", { timeoutMs: 600_000, metadata: { a: "1" } });
assert.equal((await sandbox.commands.run("sudo cat /opt/hello.txt")).stdout, "hello");
await assert.rejects(sandbox.commands.run("exit 3"), CommandExitError);

const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
await sandbox.commands.sendStdin(cat.pid, "typed");
await sandbox.commands.closeStdin(cat.pid);
assert.equal((await cat.wait()).stdout, "typed");

let shown = "";
const onData = (data) => void (shown += Buffer.from(data));
const terminal = await sandbox.pty.create({ cols: 99, rows: 24, onData });
await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\r"));
await terminal.wait();
assert.match(shown, /24 99/);

await sandbox.files.makeDir("watched");
const first = Promise.withResolvers();
const watch = await sandbox.files.watchDir("watched", first.resolve);
await sandbox.files.write([{ path: "watched/é.txt", data: "text" }, { path: "b", data: "" }]);
assert.equal((await first.promise).name, "é.txt");
await watch.stop();
assert.equal(await (await fetch(await sandbox.downloadUrl("watched/é.txt"))).text(), "text");
assert.equal((await sandbox.files.list("watched"))[0].owner, "user");

const context = await sandbox.createCodeContext();
const cell = await sandbox.runCode("x = 6; print('hi'); x * 7", { context });
assert.deepEqual([cell.text, cell.logs.stdout], ["42", ["hi\n"]]);
assert.equal((await sandbox.runCode("x")).error.name, "NameError");

const [fork] = await sandbox.fork();
assert.equal((await fork.runCode("x", { context })).text, "6");
assert.ok(await sandbox.pause());
const paused = await Sandbox.list({ query: { metadata: { a: "1" }, state: ["paused"] } }).nextItems();
assert.deepEqual(paused.map((each) => each.sandboxId), [sandbox.sandboxId]);
await (await Sandbox.connect(sandbox.sandboxId)).setTimeout(0);
await fork.kill();
assert.deepEqual([await sandbox.isRunning(), await fork.isRunning()], [false, false]);
await assert.rejects(fork.commands.run("true"), /was not found/);
console.log("done");
