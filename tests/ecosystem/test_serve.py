import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import trained_model
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task

open_url = build_opener(ProxyHandler({})).open


@contextmanager
def server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--trust-remote-code"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as process:
        try:
            for _ in range(300):
                assert process.poll() is None, "The server has stopped."
                with suppress(OSError), open_url(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(1)
            yield f"http://127.0.0.1:{port}/v1/chat/completions"
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prosqa", "chains"], ids=["pointer", "latent"])
def test_transformers_serve_answers_several_clients_at_once(name, tmp_path):
    model, tokenizer = (each.from_pretrained(trained_model(name)) for each in (AutoModelForCausalLM, AutoTokenizer))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    rows = get_task(name).held_out("validation", 8, 4)

    def ask(number):
        is_streamed = bool(number % 2)
        messages = [{"role": "user", "content": rows[number].prompt}]
        body = json.dumps({"model": str(tmp_path), "messages": messages, "max_tokens": 8, "stream": is_streamed})
        with open_url(Request(url, body.encode(), {"Content-Type": "application/json"}), timeout=120) as response:
            if not is_streamed:
                return json.load(response)["choices"][0]["message"]["content"].strip()
            chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
        return "".join(choice["delta"].get("content") or "" for each in chunks for choice in each["choices"]).strip()

    with server(tmp_path) as url, ThreadPoolExecutor(len(rows)) as clients:
        answers = list(clients.map(ask, range(len(rows))))

    assert answers == [answer.text for answer in generate_answers(model, tokenizer, rows)]
    assert len(set(answers)) > 1
