"""LangChain's chat models."""

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from workload import MODELS, QUESTION, SCHEMA, SYSTEM, step


class Client:
    def __init__(self, api, url):
        self.api = api
        if api == "anthropic":
            model = ChatAnthropic(model=MODELS[api], base_url=url, api_key="key", max_tokens=4096)
        else:
            model = ChatOpenAI(model=MODELS[api], base_url=f"{url}/v1", api_key="key", use_responses_api=True)
        self.model = model.bind_tools([{"name": "read", "description": "Read a file.", "parameters": SCHEMA}])

    def history(self, steps):
        opening = [SystemMessage(SYSTEM), HumanMessage(QUESTION)]
        return opening + [message for number in range(steps) for message in self.extended([], number)]

    def extended(self, history, number):
        new = step(number)
        call = {"id": new.call_id, "name": "read", "args": {"path": new.path}}
        turn = AIMessage(new.blocks() if self.api == "anthropic" else new.items(), tool_calls=[call])
        return [*history, turn, ToolMessage(new.result, tool_call_id=new.call_id)]

    def call(self, history):
        return self.model.invoke(history)

    def stream(self, history):
        return sum(bool(chunk.content) for chunk in self.model.stream(history))
