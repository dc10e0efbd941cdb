// hcom's plugin for {TITLE}'s terminal. Remove it with `hcom hooks remove {NAME}`.
//
// Only the terminal knows of a mode or model that was picked and has not been prompted with yet.
// This tells plugin.js, which runs in another thread of the process. It changes and draws nothing.

import { createEffect, getOwner, on } from "solid-js"

async function tui(api) {
  const channel = new BroadcastChannel("hcom")
  api.lifecycle.onDispose(() => channel.close())

  function tell({ agent, model, permission }) {
    const id = api.route.current.params?.sessionID
    // The terminal takes up a session's own mode only once it has loaded a prompt of that session.
    const loaded = id && api.state.session.messages(id).some(({ role }) => role === "user")
    const manner = { agent: agent.current()?.name, model: model.current(), variant: model.variant.current() }
    const mode = `${permission?.mode ?? "unknown"} ${manner.agent ?? ""}`
    channel.postMessage(JSON.stringify({ session: loaded ? id : "", manner, mode }))
  }

  // The plugin API does not give these choices, but a slot is drawn inside the context that has them.
  function app() {
    const contexts = getOwner()?.context ?? {}
    const choices = Reflect.ownKeys(contexts)
      .map((key) => contexts[key])
      .find((each) => each?.agent?.current && each.model?.current)
    if (!choices) return null
    channel.onmessage = ({ data }) => data === "?" && tell(choices)
    createEffect(on(() => [choices.agent.current()?.name, choices.permission?.mode], () => tell(choices)))
    return null
  }

  api.slots.register({ slots: { app } })
}

// A launch and `hooks add` may each load a copy.
export default { id: `hcom in ${import.meta.dirname}`, tui }
