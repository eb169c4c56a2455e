// Written by `readguard enable`. `readguard disable` removes it.
// @ts-check

import { execFile } from "node:child_process";

/** @type {Record<string, string[]>} */
const COMMANDS = {};
const TIMEOUT_MS = 5000;

/** @typedef {{ systemMessage?: string, hookSpecificOutput?: { additionalContext: string } }} Answer */
/** @typedef {{ tui: { showToast(toast: object): Promise<unknown> } }} Client */
/** @typedef {{ output?: unknown, content?: string | object[] }} ToolResult */
/** @typedef {{ status: string, result: ToolResult }} ToolEvent */
/** @typedef {{ hook(name: string, run: (event: ToolEvent) => Promise<void>): unknown }} Tools */

/**
 * Runs a hook. If readguard is missing or broken, the answer is empty.
 * @param {string[]} command
 * @returns {Promise<Answer>}
 */
async function ask([program, ...args]) {
  try {
    const reply = await new Promise((resolve) => {
      const options = { timeout: TIMEOUT_MS, killSignal: 9 };
      const hook = execFile(program, args, options, (_, stdout) => resolve(stdout));
      hook.stdin?.on("error", () => {}).end('{"hook_event_name": "PostToolUse"}');
    });
    return JSON.parse(reply);
  } catch {
    return {};
  }
}

/**
 * The parts of a result that hold its text, with the refusals added.
 * @param {ToolResult} result
 * @param {Answer} answer
 * @returns {ToolResult}
 */
function withRefusals({ output, content }, answer) {
  const text = answer.hookSpecificOutput?.additionalContext;
  if (!text) return {};
  if (Array.isArray(content)) return { content: [...content, { type: "text", text }] };
  if (content !== undefined) return { content: `${content}\n\n${text}` };
  if (typeof output === "string") return { output: `${output}\n\n${text}` };
  return { content: `${JSON.stringify(output ?? "")}\n\n${text}` };
}

export default {
  id: "readguard",

  /**
   * For opencode 1.
   * @param {{ client: Client }} context
   */
  async server({ client }) {
    /** @param {Answer} answer */
    const show = ({ systemMessage: message }) => {
      if (message) client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {});
    };
    return {
      "chat.message": async () => show(await ask(COMMANDS.attach)),
      /** @type {(call: object, result: ToolResult) => Promise<void>} */
      "tool.execute.after": async (_call, result) => {
        const answer = await ask(COMMANDS.explain);
        Object.assign(result, withRefusals(result, answer));
        show(answer);
      },
    };
  },

  /**
   * For opencode 2. Its plugins have no screen, but the person sees a tool's result.
   * @param {{ tool: Tools }} context
   */
  async setup({ tool }) {
    let warning = (await ask(COMMANDS.attach)).systemMessage;
    await tool.hook("execute.after", async (event) => {
      if (event.status !== "completed") return;
      const refusals = (await ask(COMMANDS.explain)).hookSpecificOutput?.additionalContext;
      const additionalContext = [warning, refusals].filter(Boolean).join("\n");
      const changes = withRefusals(event.result, { hookSpecificOutput: { additionalContext } });
      event.result = { ...event.result, ...changes };
      warning = undefined;
    });
  },
};
