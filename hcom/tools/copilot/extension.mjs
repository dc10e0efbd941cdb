// hcom's plugin for {TITLE}, which only `hcom {NAME}` loads.
//
// Copilot CLI starts it anew for each session. A subagent gets no mail, and speaks as its parent.

import { homedir } from "node:os"
import { join } from "node:path"
import { joinSession } from "@github/copilot-sdk/extension"
import { hook, startCourier } from "../bridge.js"

process.env.COPILOT_HCOM_PID = String(process.ppid)
const asking = new Map() // Each open request, and what withdraws it from hcom.
let [place, courier, lastWords, failure, responding] = [null, null, "", null, false]
let queue = Promise.resolve()
const started = Promise.withResolvers()

// The daemon must hear of things in the order that they happened.
const tell = (event, fields = {}) => (queue = queue.then(() => hook(event, { ...place, ...fields })))
const isOurs = (input) => !input.agentId && input.sessionId === place.session_id
const added = ({ context }) => (context ? { additionalContext: context } : undefined)
const argumentsOf = (given) => (typeof given === "string" && given.startsWith("{") ? JSON.parse(given) : given)

async function afterTool(input) {
  const { toolName, toolArgs, toolResult, error } = input
  const given = argumentsOf(toolArgs)
  responding = false
  const answer = await tell(isOurs(input) ? "AfterTool" : "ToolRan", {
    ...(toolName === "bash" && { command: given.command, output: toolResult?.textResultForLlm ?? error }),
    edits: ["create", "edit"].includes(toolName) && toolResult ? [given.path] : [],
  })
  return isOurs(input) ? added(answer) : undefined
}

const session = await joinSession({
  streaming: true,
  // Without a handler it is not told of requests. This one leaves them to the dialog and to `ask`.
  onPermissionRequest: () => ({ kind: "no-result" }),
  hooks: {
    async onUserPromptSubmitted(input) {
      await started.promise
      if (!isOurs(input)) return
      ;[lastWords, failure, responding] = ["", null, false]
      return added(await tell("Prompt", { prompt: input.prompt }))
    },
    onPostToolUse: afterTool,
    onPostToolUseFailure: afterTool,
  },
})

const obey = (prompt) => (prompt === null ? session.abort() : session.send({ prompt })).catch(report)
const listen = () => (courier ??= startCourier(obey, () => (courier = null)))

// The terminal's dialog is open meanwhile, and Copilot CLI takes the first answer.
async function ask(requestId, fields, respond) {
  const over = new AbortController()
  asking.set(requestId, over)
  await queue
  const answer = await hook("Blocked", { ...place, ...fields }, over.signal)
  if (("allows" in answer || answer.result) && !over.signal.aborted) await respond(answer)
}

function withdraw(requestId) {
  asking.get(requestId)?.abort()
  return asking.delete(requestId)
}

async function onPermission({ requestId, permissionRequest: request, resolvedByHook }) {
  const respond = ({ allows, message }) => {
    const result = allows ? { kind: "approve-once" } : { kind: "reject", feedback: message }
    return session.rpc.permissions.handlePendingPermissionRequest({ requestId, result })
  }
  if (resolvedByHook) return
  // It never asks about what the user's rules deny, so those rules still apply.
  const plain = request.kind === "shell" && !request.requestSandboxBypass && !request.managedApprovalRequired
  const { approve } = plain ? await tell("BeforeTool", { tool: "bash", command: request.fullCommandText }) : {}
  await (approve ? respond({ allows: true }) : ask(requestId, { request }, respond))
}

// A form, the model's or an MCP server's. hcom can fill in only words and choices. For any other
// form, or a page to visit, the agent shows as blocked until its terminal answers.
async function onQuestion({ requestId, message, requestedSchema = {} }) {
  const respond = ({ result }) => session.rpc.ui.handlePendingElicitation({ requestId, result })
  await ask(requestId, { tool: "question", request: { message, requestedSchema } }, respond)
}

async function onEvent({ type, data, agentId }) {
  if (type === "tool.execution_start") {
    await tell("BeforeTool", { tool: data.toolName })
  } else if (type === "permission.requested") {
    await onPermission(data)
  } else if (type === "elicitation.requested" && (data.toolCallId || data.elicitationSource)) {
    await onQuestion(data)
  } else if (type === "permission.completed" || type === "elicitation.completed") {
    if (withdraw(data.requestId)) await tell("Unblocked")
  } else if (type === "subagent.started") {
    await tell("BeforeTool", { tool: "task", delegates: true })
  } else if (type === "subagent.completed" || type === "subagent.failed") {
    await tell("ToolRan", { delegates: true })
  } else if (agentId) {
    return
  } else if (type === "assistant.message_delta" && !responding) {
    responding = true
    await tell("Responding")
  } else if (type === "assistant.message") {
    lastWords = data.content
  } else if (type === "session.error") {
    failure = { error: data.errorType, words: data.message }
  } else if (type === "session.compaction_complete") {
    await tell("SessionStart")
  } else if (type === "session.idle") {
    for (const id of asking.keys()) withdraw(id)
    await (failure || data.aborted ? tell("Interrupted", failure ?? {}) : tell("Idle", { words: lastWords }))
    listen() // It may have joined again during the turn.
  }
}

const report = (error) => console.error(error)
const home = process.env.COPILOT_HOME || join(homedir(), ".copilot")
const transcript = join(home, "session-state", session.sessionId, "events.jsonl")
place = { session_id: session.sessionId, cwd: process.cwd(), transcript }
session.on((event) => onEvent(event).catch(report))
await tell("SessionStart")
started.resolve()
listen()
// A courier that outlived this process would keep the next session's from taking its place.
process.on("exit", () => courier?.kill()).on("SIGTERM", () => process.exit())
