// hcom's plugin for {TITLE}. hcom writes this file: remove it with `hcom hooks remove {NAME}`.
//
// A process is one agent, whichever session it has open. Nothing here changes its tools or model.

import { HCOM, hook, startCourier } from "../bridge.js"

const OWNER = Symbol.for("hcom")
const textOf = (content) => content.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n")

export default function (pi) {
  let [context, courier, primer, last, responding] = [null, null, "", null, false]
  let queue = Promise.resolve()

  // A launch and `hooks add` may each load a copy. The first to see the session start serves it.
  const on = (name, run) => pi.on(name, (event, now) => (globalThis[OWNER] === pi ? run(event, now) : undefined))

  // The daemon must hear of things in the order that they happened.
  function tell(event, fields = {}) {
    const { cwd, sessionManager: session } = context
    const payload = { session_id: session.getSessionId(), transcript: session.getSessionFile(), cwd, ...fields }
    return (queue = queue.then(() => hook(event, payload)))
  }

  function listen() {
    if (!HCOM || courier || !["tui", "rpc"].includes(context.mode)) return
    const obey = (text) => (text === null ? context.abort() : pi.sendUserMessage(text, { deliverAs: "steer" }))
    courier = startCourier((order) => globalThis[OWNER] === pi && obey(order), () => (courier = null))
  }

  pi.on("session_start", async (_, now) => {
    if ((globalThis[OWNER] ??= pi) !== pi) return
    context = now
    process.env.PI_HCOM_PID = String(process.pid)
    primer = (await tell("SessionStart")).context ?? ""
    // A session that has not joined is not shown hcom's tools.
    if (primer) pi.registerMcpServer("hcom", { command: HCOM, args: ["mcp"], exposure: "direct" })
    listen()
  })

  // Pi loads its extensions afresh for the next session, whose courier must find this one gone.
  on("session_shutdown", async () => {
    globalThis[OWNER] = undefined
    if (courier) await new Promise((done) => courier.on("close", done).kill())
  })

  // Unlike a message, the system prompt outlasts compaction.
  on("before_agent_start", ({ systemPrompt }) => (primer ? { systemPrompt: `${systemPrompt}\n\n${primer}` } : undefined))

  // This sees every prompt, also one that was queued into a running turn.
  on("message_end", async ({ message }) => {
    if (message.role === "assistant") last = message
    if (message.role !== "user") return
    ;[last, responding] = [null, false]
    const content = typeof message.content === "string" ? [{ type: "text", text: message.content }] : message.content
    const { context: text } = await tell("Prompt", { prompt: textOf(content) })
    if (text) return { message: { ...message, content: [...content, { type: "text", text }] } }
  })

  on("message_update", ({ assistantMessageEvent }) => {
    if (responding || assistantMessageEvent.type !== "text_delta") return
    responding = true
    tell("Responding")
  })

  on("tool_call", async ({ toolName }) => void (await tell("BeforeTool", { tool: toolName })))

  on("tool_result", async ({ toolName, input, content, isError, parentToolCallId }, now) => {
    responding = false
    // The model sees no result of a call that Esc cut off, or that another tool made.
    const { context: text } = await tell(now.signal?.aborted || parentToolCallId ? "ToolRan" : "AfterTool", {
      ...(toolName === "bash" && { command: input.command, output: textOf(content) }),
      edits: ["edit", "write"].includes(toolName) && !isError ? [input.path] : [],
    })
    if (text) return { content: [...content, { type: "text", text }] }
  })

  on("agent_settled", async ({ aborted }) => {
    if (aborted) await tell("Interrupted")
    else if (last?.stopReason === "error") await tell("Interrupted", { error: "request failed", words: last.errorMessage })
    else await tell("Idle", { words: textOf(last?.content ?? []) })
    listen() // It may have joined during the turn.
  })
}
