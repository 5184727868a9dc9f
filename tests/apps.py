"""Ordinary tool loops on the vendors' SDKs and on frameworks. They know nothing of midline.

Each takes a `Setting`, and gives the final answer.
"""

import asyncio
import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

RULES, TASK = "You look after this service. Read before you act. " * 500, "Deploy the service."
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
CLAUDE, GPT, GEMINI, DEEPSEEK = "claude-sonnet-5-6", "gpt-5.6", "gemini-3.5-flash", "deepseek-reasoner"


class Setting(NamedTuple):
    url: str
    client: Any
    async_client: Any
    stream: bool
    shell: Any
    trims: bool = False

    def kept(self, history, is_turn):
        """The first message, and from the fourth step on only the latest two."""
        starts = [n for n, entry in enumerate(history) if is_turn(entry) and not is_turn(history[n - 1])]
        return [history[0], *history[starts[-2] :]] if self.trims and len(starts) > 2 else history


def tool_of(setting):
    def shell(command: str) -> str:
        """Run a command."""
        return setting.shell(command)

    return shell


def openai_responses(setting):
    import openai

    client = openai.OpenAI(base_url=f"{setting.url}/v1", api_key="key", http_client=setting.client)
    tools = [{"type": "function", "name": "shell", "parameters": SCHEMA, "strict": False}]
    options = {"model": GPT, "instructions": RULES, "tools": tools, "store": False}
    options["include"] = ["reasoning.encrypted_content"]
    history = [{"role": "user", "content": TASK}]
    while True:
        sent = setting.kept(history, lambda item: not isinstance(item, dict))
        if setting.stream:
            response = list(client.responses.create(input=sent, stream=True, **options))[-1].response
        else:
            response = client.responses.create(input=sent, **options)
        history += response.output
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        for call in calls:
            output = setting.shell(**json.loads(call.arguments))
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})


def openai_chat(setting):
    import openai

    client = openai.OpenAI(base_url=f"{setting.url}/v1", api_key="key", http_client=setting.client)
    tools = [{"type": "function", "function": {"name": "shell", "parameters": SCHEMA}}]
    history = [{"role": "user", "content": TASK}]
    while True:
        sent = [
            {"role": "system", "content": RULES},
            *setting.kept(history, lambda m: not isinstance(m, dict)),
        ]
        if setting.stream:
            with client.chat.completions.stream(model=DEEPSEEK, messages=sent, tools=tools) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = (
                client.chat.completions.create(model=DEEPSEEK, messages=sent, tools=tools).choices[0].message
            )
        history.append(message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            output = setting.shell(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": output})


def anthropic_messages(setting):
    import anthropic

    client = anthropic.Anthropic(base_url=setting.url, api_key="key", http_client=setting.client)
    options = {"model": CLAUDE, "max_tokens": 2000, "system": RULES}
    options["tools"] = [{"name": "shell", "input_schema": SCHEMA}]
    history = [{"role": "user", "content": TASK}]
    while True:
        sent = setting.kept(history, lambda message: message["role"] == "assistant")
        if setting.stream:
            with client.messages.stream(messages=sent, **options) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(messages=sent, **options)
        history.append({"role": "assistant", "content": message.content})
        if not (calls := [block for block in message.content if block.type == "tool_use"]):
            return message.content[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": setting.shell(**c.input)} for c in calls
        ]
        history.append({"role": "user", "content": results})


def anthropic_runner(setting):
    import anthropic

    client = anthropic.Anthropic(base_url=setting.url, api_key="key", http_client=setting.client)
    runner = client.beta.messages.tool_runner(
        model=CLAUDE,
        max_tokens=2000,
        system=RULES,
        tools=[anthropic.beta_tool(tool_of(setting))],
        messages=[{"role": "user", "content": TASK}],
        stream=setting.stream,
    )
    return runner.until_done().content[-1].text


def google_genai(setting):
    from google import genai

    options = {"base_url": setting.url, "httpx_client": setting.client}
    client = genai.Client(api_key="key", http_options=options)
    declaration = {"name": "shell", "parameters_json_schema": SCHEMA}
    config = {"system_instruction": RULES, "tools": [{"function_declarations": [declaration]}]}
    history = [genai.types.UserContent(TASK)]
    while True:
        asked = {
            "model": GEMINI,
            "contents": setting.kept(history, lambda c: c.role == "model"),
            "config": config,
        }
        if setting.stream:
            chunks = list(client.models.generate_content_stream(**asked))
        else:
            chunks = [client.models.generate_content(**asked)]
        history += (chunk.candidates[0].content for chunk in chunks)
        if not (calls := [call for chunk in chunks for call in chunk.function_calls or ()]):
            return "".join(chunk.text or "" for chunk in chunks)
        answers = [
            {"name": c.name, "id": c.id, "response": {"output": setting.shell(**c.args)}} for c in calls
        ]
        history.append(genai.types.Content(role="user", parts=[{"function_response": a} for a in answers]))


def openai_agents(setting):
    import agents
    import openai

    def trimmed(data):
        def is_turn(item):
            return item.get("role") != "user" and item.get("type") != "function_call_output"

        data.model_data.input = setting.kept(data.model_data.input, is_turn)
        return data.model_data

    async def run():
        client = openai.AsyncOpenAI(
            base_url=f"{setting.url}/v1", api_key="key", http_client=setting.async_client
        )
        agent = agents.Agent(
            "deployer",
            instructions=RULES,
            tools=[agents.function_tool(tool_of(setting))],
            model=agents.OpenAIResponsesModel(GPT, client),
            model_settings=agents.ModelSettings(
                store=False, response_include=["reasoning.encrypted_content"]
            ),
        )
        config = agents.RunConfig(tracing_disabled=True, call_model_input_filter=trimmed)
        if not setting.stream:
            return (await agents.Runner.run(agent, TASK, run_config=config)).final_output
        result = agents.Runner.run_streamed(agent, TASK, run_config=config)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(run())


def pydantic_ai(model):
    def app(setting):
        from pydantic_ai import Agent
        from pydantic_ai.capabilities import ProcessHistory
        from pydantic_ai.models import anthropic, google, openai
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.google import GoogleProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        kind, provider, path = {
            CLAUDE: (anthropic.AnthropicModel, AnthropicProvider, ""),
            GPT: (openai.OpenAIResponsesModel, OpenAIProvider, "/v1"),
            GEMINI: (google.GoogleModel, GoogleProvider, ""),
            DEEPSEEK: (openai.OpenAIChatModel, OpenAIProvider, "/v1"),
        }[model]

        def trimmed(messages):
            return setting.kept(messages, lambda message: message.kind == "response")

        async def watch(context, events):
            async for _ in events:
                pass

        async def run():
            place = provider(base_url=setting.url + path, api_key="key", http_client=setting.async_client)
            agent = Agent(
                kind(model, provider=place),
                instructions=RULES,
                tools=[tool_of(setting)],
                capabilities=[ProcessHistory(trimmed)],
            )
            return (await agent.run(TASK, event_stream_handler=watch if setting.stream else None)).output

        return asyncio.run(run())

    return app


def langchain(model):
    def app(setting):
        from langchain.agents import create_agent
        from langchain.agents.middleware import wrap_model_call

        @wrap_model_call
        def trimmed(request, handler):
            return handler(
                request.override(messages=setting.kept(request.messages, lambda m: m.type == "ai"))
            )

        agent = create_agent(
            _chat_model(model, setting), [tool_of(setting)], system_prompt=RULES, middleware=[trimmed]
        )
        return agent.invoke({"messages": [{"role": "user", "content": TASK}]})["messages"][-1].text

    return app


def _chat_model(model, setting):
    options = {"model": model, "api_key": "key", "streaming": setting.stream, "http_client": setting.client}
    if model == CLAUDE:
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(base_url=setting.url, **options)
    if model == GEMINI:
        from google import genai
        from langchain_google_genai import ChatGoogleGenerativeAI

        chat = ChatGoogleGenerativeAI(model=model, api_key="key", streaming=setting.stream)
        chat.client = genai.Client(
            api_key="key", http_options={"base_url": setting.url, "httpx_client": setting.client}
        )
        return chat
    from langchain_openai import ChatOpenAI

    if model == GPT:
        options |= {"use_responses_api": True, "store": False, "include": ["reasoning.encrypted_content"]}
    return ChatOpenAI(base_url=f"{setting.url}/v1", **options)


def litellm(model):
    def app(setting):
        import litellm

        name, path = {CLAUDE: ("anthropic", ""), GEMINI: ("gemini", "/v1beta")}[model]
        tools = [{"type": "function", "function": {"name": "shell", "parameters": SCHEMA}}]
        options = {
            "model": f"{name}/{model}",
            "api_base": setting.url + path,
            "api_key": "key",
            "tools": tools,
        }
        history = [{"role": "user", "content": TASK}]
        while True:
            kept = setting.kept(history, lambda message: not isinstance(message, dict))
            answer = litellm.completion(
                messages=[{"role": "system", "content": RULES}, *kept], stream=setting.stream, **options
            )
            message = (
                (litellm.stream_chunk_builder(list(answer)) if setting.stream else answer).choices[0].message
            )
            history.append(message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                output = setting.shell(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": output})

    return app


def javascript(setting):
    start = {"url": setting.url, "stream": setting.stream, "trims": setting.trims}
    command = ["node", Path(__file__).with_name("app.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
        message = start | {"rules": RULES, "task": TASK, "schema": SCHEMA}
        while True:
            print(json.dumps(message), file=node.stdin, flush=True)
            if "answer" in (asked := json.loads(node.stdout.readline())):
                return asked["answer"]
            message = setting.shell(**asked)
