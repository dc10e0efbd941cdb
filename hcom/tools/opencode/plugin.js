// hcom's plugin for {TITLE}. hcom writes this file: remove it with `hcom hooks remove {NAME}`.
//
// A process is one agent, which follows the session that was last prompted. A subagent's session
// is an agent of its own. Nothing here throws into OpenCode or changes its permissions, mode or model.

import { randomBytes } from "node:crypto"
import { readFileSync, unlinkSync } from "node:fs"
import { homedir } from "node:os"
import { join, resolve } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { isMainThread } from "node:worker_threads"
import { HCOM, TOOL, hook, startCourier } from "../bridge.js"

const PREFIX = TOOL.toUpperCase()
const WANTED = `HCOM_${PREFIX}`
const COPY_TIMEOUT_MS = 10_000
const SCREEN_TIMEOUT_MS = 3_000
const UNWIND_MS = 250
const ABORTED = "<shell_metadata>\nUser aborted the command"
const MCP_MARK = "_hook" // As hcom/mcp/session.py takes it.
// Set by a launch for this process alone.
const NOT_FOR_CHILDREN = [WANTED, `${PREFIX}_SERVER_PASSWORD`]

// A launch and `hooks add` may each load a copy, and OpenCode loads plugins again on a reload.
const shared = (globalThis[Symbol.for("hcom")] ??= {
  clients: new WeakSet(),
  wanted: JSON.parse(process.env[WANTED] || "null"), // As options.py describes.
  session: "",
})

function database() {
  const data = process.env.XDG_DATA_HOME || join(homedir(), ".local", "share")
  return resolve(data, TOOL, process.env[`${PREFIX}_DB`] || `${TOOL}.db`)
}

export const Hcom = async ({ client, directory }) => {
  if (shared.clients.has(client)) return {}
  shared.clients.add(client)
  const place = { cwd: directory, transcript: database() }
  const wanted = (shared.wanted ??= await hook("options", {}))
  if (wanted.worktree && isMainThread && !wanted.oneShot) return {}
  const parents = new Map()
  const subagents = new Map() // The session of each that is at work, and its primer.
  const approved = new Map() // For each call, the permission that hcom grants it.
  const asking = new Map() // Each open request, and what withdraws it from hcom.
  let [lastWords, running] = ["", false]
  // A full context is summarised even after an answer, and the model is then told to go on.
  let [summary, hasAnswered, answerBefore] = ["", false, ""]
  let queue = Promise.resolve()
  let [unseen, onCreated] = [null, null]
  const created = new Promise((done) => (onCreated = done))
  let [courier, primer, failure, busy, responding] = [null, "", null, false, false]

  // Beside a terminal this is a worker thread, and only tui.js knows what mode the user has picked.
  // Until that has spoken there is no courier, as a wake could edit files in spite of Plan mode.
  const screen = isMainThread ? null : new BroadcastChannel("hcom")
  let [blind, begun, onScreen] = [Boolean(screen), false, null]
  screen?.addEventListener("message", ({ data }) => {
    if (data === "?") return
    const shown = JSON.parse(data)
    onScreen?.(shown)
    if (shown.mode !== place.mode) {
      place.mode = shown.mode // Every call repeats it, in case this one is not heard.
      if (begun) tell("Mode")
    }
    if (!blind) return
    blind = false
    if (begun) listen()
  })
  screen?.postMessage("?")

  function askScreen() {
    return new Promise((done, fail) => {
      onScreen = done
      screen.postMessage("?")
      setTimeout(fail, SCREEN_TIMEOUT_MS, new Error("the terminal did not say what its mode is"))
    })
  }

  // The daemon must hear of things in the order that they happened.
  function tell(event, fields = {}) {
    const payload = { session_id: shared.session, ...place, ...fields }
    return (queue = queue.then(() => hook(event, payload)))
  }

  const info = async (id) => (await client.session.get({ path: { id }, throwOnError: true })).data

  async function root(id) {
    if (!parents.has(id)) parents.set(id, (await info(id)).parentID)
    return parents.get(id) ? root(parents.get(id)) : id
  }

  const whose = (id) => ({ subagent: parents.get(id) ? id : "" })

  async function follow(id) {
    shared.session = id
    primer = (await tell("SessionStart")).context ?? ""
  }

  function listen() {
    if (!HCOM || courier || blind || wanted.oneShot) return
    courier = startCourier((order) => obey(order).catch(report), () => (courier = null))
  }

  async function obey(text) {
    if (text === null) await client.session.abort({ path: { id: shared.session } })
    else await prompt(text, screen && (await askScreen()))
  }

  function report(error) {
    const message = String(error?.stack ?? JSON.stringify(error))
    client.app.log({ body: { service: "hcom", level: "error", message } }).catch(() => {})
    // Much here rests on OpenCode's internals, and nobody reads its log unprompted.
    const brief = `${message.split("\n")[0]} (see OpenCode's log)`
    client.tui.showToast({ body: { title: "hcom", message: brief, variant: "error" } }).catch(() => {})
  }

  const show = (sessionID) =>
    client.tui.publish({ body: { type: "tui.session.select", properties: { sessionID } } })

  // A screen that was still starting has missed the first request.
  async function showAgain() {
    if (unseen === shared.session) await show(unseen)
    unseen = null
  }

  async function prompt(text, shown) {
    if (!shared.session) {
      const { data } = await client.session.create({ body: {}, throwOnError: true })
      await follow(data.id)
      await show((unseen = data.id))
    }
    const id = shared.session
    const body = { ...(await manner(id, shown)), parts: [{ type: "text", text }] }
    await client.session.promptAsync({ path: { id }, body, throwOnError: true })
  }

  // A prompt that names no agent runs as Build, even in a session that is in Plan mode.
  async function manner(id, shown) {
    const { agent, model } = await info(id)
    if (shown && (shown.session === id || !agent)) return shown.manner
    const [providerID, modelID] = wanted.model?.split(/\/(.*)/s) ?? [model?.providerID, model?.id]
    return {
      agent: shown?.manner.agent === "plan" ? "plan" : (wanted.agent ?? agent),
      model: modelID ? { providerID, modelID } : undefined,
      variant: wanted.variant ?? (wanted.model ? undefined : model?.variant),
    }
  }

  async function begin() {
    const { session, latest, fork, piped } = wanted
    const first = [wanted.prompt, piped && readFileSync(piped, "utf8")].filter(Boolean).join("\n")
    if (piped) unlinkSync(piped)
    Object.assign(wanted, { session: "", latest: false, fork: false, prompt: "", piped: "" })
    let id = shared.session || session
    if (!id && latest) id = (await client.session.list()).data.find((each) => !each.parentID)?.id
    if (id && fork) id = await forked(id)
    await follow(shared.session || id || "")
    if (first) await prompt(first)
    begun = true
    if (place.mode) tell("Mode")
    listen()
  }

  // A terminal makes its own fork, which is announced before its messages have been copied.
  async function forked(id) {
    if (wanted.headless) return (await client.session.fork({ path: { id } })).data.id
    const size = async (id) => (await client.session.messages({ path: { id } })).data.length
    const [copy, whole] = await Promise.all([created, size(id)])
    const deadline = Date.now() + COPY_TIMEOUT_MS
    while ((await size(copy)) < whole && Date.now() < deadline) await sleep(50)
    return copy
  }

  async function onEvent({ type, properties }) {
    const { sessionID } = properties
    const ours = sessionID === shared.session
    if (type === "session.created" && !properties.info.parentID) {
      onCreated(sessionID)
    } else if (type === "session.compacted" && ours) {
      await follow(sessionID)
    } else if (type === "session.deleted" && ours) {
      shared.session = ""
    } else if (type === "message.updated" && ours && busy && properties.info.role === "assistant") {
      if (!properties.info.summary) hasAnswered = properties.info.finish === "stop"
      else if (summary !== properties.info.id) {
        summary = properties.info.id
        if (hasAnswered) [answerBefore, lastWords] = [lastWords || answerBefore, ""]
      }
    } else if (type === "message.part.updated" && ours && busy) {
      const { part } = properties
      if (part.type !== "text" || !part.time || part.synthetic || part.messageID === summary) return
      lastWords = part.text
      if (responding) return
      responding = true
      await tell("Responding")
    } else if (type === "session.error" && ours) {
      failure = { error: properties.error?.name ?? "UnknownError", words: properties.error?.data?.message }
    } else if (type === "session.status" && ours && properties.status.type === "busy") {
      busy = running = true // A prompt that comes as a turn ends is heard of before that turn's idle.
    } else if (type === "session.idle" && subagents.delete(sessionID)) {
      await tell("Idle", whose(sessionID))
    } else if (type === "session.idle" && ours && busy && (running || failure)) {
      const error = failure
      ;[busy, running, failure] = [false, false, null]
      // A turn that was cut short goes idle again as it unwinds, which must not end the next one.
      if (error) queue = queue.then(() => sleep(UNWIND_MS))
      // An abort leaves a request's dialog open, where a Yes would still run its command.
      for (const { request } of error ? asking.values() : []) {
        withdraw(request.id)
        respond(request, {}).catch(() => {}) // It may have gone already.
      }
      const words = [answerBefore, lastWords].filter(Boolean).join("\n\n")
      await (error ? tell("Interrupted", error) : tell("Idle", { words }))
      listen()
      await showAgain()
    } else if (/^(permission|question)\.asked$/.test(type)) {
      await onRequest(properties)
    } else if (/^(permission|question)\.(replied|rejected)$/.test(type)) {
      if (withdraw(properties.requestID) && busy) await tell("Unblocked", whose(sessionID))
    }
  }

  function withdraw(id) {
    asking.get(id)?.over.abort()
    return asking.delete(id)
  }

  // The terminal's dialog is open meanwhile, and OpenCode takes the first answer.
  async function onRequest(request) {
    const { id, sessionID, permission, tool } = request
    const over = new AbortController()
    asking.set(id, { request, over })
    if ((await root(sessionID)) !== shared.session) return asking.delete(id)
    // OpenCode never asks about what the user's rules deny, so those rules still apply.
    const safe = permission && approved.get(tool?.callID) === permission
    if (safe || (permission && wanted.headless && wanted.auto)) return respond(request, { reply: "once" })
    await Promise.all([queue, showAgain()])
    if (over.signal.aborted) return
    const payload = { session_id: shared.session, ...place, ...whose(sessionID), request }
    const answer = await hook("Blocked", payload, over.signal)
    if (over.signal.aborted) return
    // With no answer it is no agent any more, and a headless one has nobody else to ask.
    if (answer.reply || wanted.headless) await respond(request, answer)
  }

  // The client has no public method for a question, or for the message of a rejection.
  function respond({ id, questions }, { reply = "reject", message, reason, answers }) {
    const post = (url, body) =>
      client._client.post({ url, body, headers: { "Content-Type": "application/json" }, throwOnError: true })
    if (!questions) return post(`/permission/${id}/reply`, { reply, message })
    if (reply === "reject" && !reason) return post(`/question/${id}/reject`, {})
    // A rejected question ends the turn and takes no message, so a reason goes as the answer.
    return post(`/question/${id}/reply`, { answers: answers ?? questions.map(() => [message]) })
  }

  const hooks = {
    event: ({ event }) => void onEvent(event).catch(report),

    // A session that has not joined is not shown hcom's tools.
    async config(config) {
      if (!(await joined).context) return
      config.mcp ??= {}
      config.mcp.hcom ??= { type: "local", command: [HCOM, "mcp"] }
    },

    async "chat.message"({ sessionID }, { message, parts }) {
      const top = await root(sessionID)
      if (top !== sessionID) {
        if (top === shared.session) subagents.set(sessionID, (await tell("SubagentStart", whose(sessionID))).context)
        return
      }
      if (sessionID !== shared.session) await follow(sessionID)
      ;[busy, responding, failure, lastWords, answerBefore] = [true, false, null, "", ""]
      // From here on the session knows these, and its user may change them.
      wanted.agent = wanted.model = wanted.variant = undefined
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      const { context } = await tell("Prompt", { prompt: typed.map((part) => part.text).join("\n") })
      if (!context) return
      const id = `${parts.at(-1)?.id ?? "prt_"}${randomBytes(4).toString("hex")}` // Sorts last.
      parts.push({ id, sessionID, messageID: message.id, type: "text", text: context, synthetic: true })
    },

    // Unlike a message, this outlasts compaction. Some providers refuse a second system message.
    "experimental.chat.system.transform"({ sessionID }, { system }) {
      const member = courier || blind || wanted.oneShot
      const words = sessionID === shared.session ? member && primer : subagents.get(sessionID)
      if (words) system[0] += `\n\n${words}`
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      if ((await root(sessionID)) !== shared.session) return
      const command = tool === "bash" ? args.command : ""
      const reads = ["read", "grep", "glob"].includes(tool) ? (args.filePath ?? args.path ?? "") : ""
      // All sessions share one MCP connection, so a subagent's call carries a mark.
      const marked = subagents.get(sessionID) && tool.startsWith("hcom_")
      const mcp_call = marked ? (args[MCP_MARK] = randomBytes(8).toString("hex")) : ""
      const { approve } = await tell("BeforeTool", { tool, command, reads, mcp_call, ...whose(sessionID) })
      if (approve) approved.set(callID, reads ? "external_directory" : "bash")
    },

    async "tool.execute.after"({ tool, sessionID, callID, args }, result) {
      approved.delete(callID)
      delete args[MCP_MARK]
      if ((await root(sessionID)) !== shared.session) return
      responding = false
      // A command that Esc cut off still ends here, though the model is not asked again.
      const atWork = sessionID === shared.session ? busy && !failure : subagents.has(sessionID)
      const goesOn = atWork && !result.output?.includes(ABORTED)
      const { context } = await tell(goesOn ? "AfterTool" : "ToolRan", {
        ...whose(sessionID),
        command: tool === "bash" ? args.command : "",
        output: tool === "bash" ? result.output : "",
        edits: edited(tool, result.metadata),
      })
      // An MCP tool's result is yet to be cut, and only its start is kept.
      if (context && result.content) result.content.unshift({ type: "text", text: context })
      else if (context) result.output += `\n\n${context}`
    },

    "shell.env"({ sessionID }, { env }) {
      if (parents.get(sessionID)) env.HCOM_SUBAGENT = sessionID
      for (const name of process.env[WANTED] ? NOT_FOR_CHILDREN : []) env[name] = ""
    },

    dispose() {
      for (const id of asking.keys()) withdraw(id)
      courier?.kill()
      screen?.close()
    },
  }

  const known = shared.session || (!wanted.fork && wanted.session) || ""
  const joined = tell("SessionStart", { session_id: known })
  // The client answers only once every plugin has loaded, so this must not be awaited.
  begin().catch(report)
  const guarded = (run) => (...given) => Promise.try(run, ...given).catch(report)
  return Object.fromEntries(Object.entries(hooks).map(([name, run]) => [name, guarded(run)]))
}

function edited(tool, metadata) {
  if (tool === "write") return [metadata.filepath]
  if (tool === "edit") return [metadata.filediff.file]
  if (tool !== "apply_patch") return []
  return metadata.files.flatMap((file) => [file.filePath, file.movePath]).filter(Boolean)
}
