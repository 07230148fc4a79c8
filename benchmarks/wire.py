"""The scripted server's replies as HTTP bytes, in Anthropic's Messages format and in OpenAI's Responses format."""

import json

_WORD = "token "
_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_MESSAGE = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-6", "stop_sequence": None}


def _event(kind, **fields):
    """One HTTP chunk for each event, as the real services send them."""
    data = f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def _stream(events):
    return b"".join([_STREAM, *events, b"0\r\n\r\n"])


def messages_reply(number, request_bytes, calls, words=1):
    usage = {"input_tokens": request_bytes // 4, "output_tokens": 1}
    message = _MESSAGE | {"id": f"msg_{number}", "content": [], "stop_reason": None, "usage": usage}
    events = [
        _event("message_start", message=message),
        _event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *[_event("content_block_delta", index=0, delta={"type": "text_delta", "text": _WORD})] * words,
        _event("content_block_stop", index=0),
    ]
    for index, (name, given) in enumerate(calls, 1):
        call = {"type": "tool_use", "id": f"toolu_{number:022}{index:02}", "name": name, "input": {}}
        arguments = {"type": "input_json_delta", "partial_json": json.dumps(given)}
        events += [
            _event("content_block_start", index=index, content_block=call),
            _event("content_block_delta", index=index, delta=arguments),
            _event("content_block_stop", index=index),
        ]
    end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    events += [_event("message_delta", delta=end, usage={"output_tokens": words + 20}), _event("message_stop")]
    return _stream(events)


def responses_reply(number, request_bytes, calls, words=1):
    text = {"type": "output_text", "text": _WORD * words}
    items = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [text]}]
    for index, (name, given) in enumerate(calls, 1):
        ids = {"id": f"fc_{number:022}{index:02}", "call_id": f"call_{number:022}{index:02}"}
        items.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(given)})
    usage = {"input_tokens": request_bytes // 4, "output_tokens": words + 20}
    usage["total_tokens"] = sum(usage.values())
    response = {"id": f"resp_{number}"}
    done = [_event("response.output_item.done", output_index=index, item=item) for index, item in enumerate(items)]
    end = _event("response.completed", response=response | {"status": "completed", "output": items, "usage": usage})
    return _stream([_event("response.created", response=response), *done, end])


def whole_message():
    """A short answer that is not streamed."""
    message = _MESSAGE | {"id": "msg_whole", "content": [{"type": "text", "text": _WORD}], "stop_reason": "end_turn"}
    body = json.dumps(message | {"usage": {"input_tokens": 1, "output_tokens": 1}}).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
