// A tool loop on Anthropic's JavaScript SDK. It prints each command, and reads the command's output.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { Anthropic } = createRequire(import.meta.url)("@anthropic-ai/sdk");
const outputs = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const next = async () => JSON.parse((await outputs.next()).value);
const { url, stream, trims, rules, task, schema } = await next();
const client = new Anthropic({ baseURL: url, apiKey: "key" });
const history = [{ role: "user", content: task }];

for (;;) {
  const messages = trims && history.length > 5 ? [history[0], ...history.slice(-4)] : history;
  const tools = [{ name: "shell", input_schema: schema }];
  const request = { model: "claude-sonnet-5-6", max_tokens: 2000, system: rules, tools, messages };
  const { content } = await (stream ? client.messages.stream(request).finalMessage() : client.messages.create(request));
  const call = content.find((block) => block.type === "tool_use");
  console.log(JSON.stringify(call?.input ?? { answer: content.at(-1).text }));
  if (!call) process.exit();
  const result = { type: "tool_result", tool_use_id: call.id, content: await next() };
  history.push({ role: "assistant", content }, { role: "user", content: [result] });
}
