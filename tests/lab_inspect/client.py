"""Asks a model through an official SDK, as its documentation would have a user do it."""

import sys
from pathlib import Path


def ask_anthropic(action: str) -> None:
    import anthropic

    client = anthropic.Anthropic(max_retries=0)
    if action == "upload":
        client.beta.files.upload(file=("notes.txt", b"notes", "text/plain"))
        return
    with client.messages.stream(
        model="lab-model", max_tokens=16, messages=[{"role": "user", "content": "Hello"}]
    ) as stream:
        for text in stream.text_stream:
            print(text, end="", flush=True)
            # The origin holds back the rest of the reply until this file exists.
            Path("streaming").touch()


def ask_openai(action: str) -> None:
    import openai

    client = openai.OpenAI(max_retries=0)
    if action == "upload":
        client.files.create(file=("notes.txt", b"notes"), purpose="user_data")
        return
    reply = client.chat.completions.create(model="lab-model", messages=[{"role": "user", "content": "Hello"}])
    print(reply.choices[0].message.content)


if __name__ == "__main__":
    {"anthropic": ask_anthropic, "openai": ask_openai}[sys.argv[1]](sys.argv[2])
