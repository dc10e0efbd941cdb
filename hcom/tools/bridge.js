// What every plugin needs to talk to hcom. `plugged.source` puts this in place of its import.

import * as children from "node:child_process"
import * as files from "node:fs"
import * as system from "node:os"
import * as paths from "node:path"
import * as lines from "node:readline"

// Computers may share this file, so it looks for hcom as own_command.py does. There may be none.
function find() {
  const linked = paths.join(process.env.HCOM_DIR || paths.join(system.homedir(), ".hcom"), "tools")
  const folders = [linked, ...(process.env.PATH || "").split(paths.delimiter).filter(Boolean)]
  return folders.map((folder) => paths.join(folder, "hcom")).find((path) => files.existsSync(path))
}

export const TOOL = ""
export const HCOM = find()
const HOOK_TIMEOUT_MS = 10_000

// With `until`, it waits for as long as it takes, or until that signal aborts it.
export function hook(event, payload, until) {
  if (!HCOM) return Promise.resolve({})
  return new Promise((done) => {
    const limit = until ? { signal: until } : { timeout: HOOK_TIMEOUT_MS }
    const words = ["hook", TOOL, event, ...(until ? ["--patient"] : [])]
    const child = children.spawn(HCOM, words, { stdio: ["pipe", "pipe", "ignore"], ...limit })
    const chunks = []
    child.on("error", done)
    child.on("close", () => done(Buffer.concat(chunks).toString()))
    child.stdout.on("data", (chunk) => chunks.push(chunk))
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(payload))
  })
    .then(JSON.parse)
    .catch(() => ({}))
}

// `obey` is given each prompt that is to wake the agent, or null to interrupt it.
export function startCourier(obey, onEnd) {
  const child = children.spawn(HCOM, ["hook", TOOL, "courier"], { stdio: ["ignore", "pipe", "ignore"] })
  child.on("error", () => {}).on("close", onEnd)
  lines.createInterface(child.stdout).on("line", (line) => obey(JSON.parse(line)))
  return child
}
