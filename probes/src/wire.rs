//! The four wire formats that the scripted model speaks. Every reply uses 10 tokens and makes 5.

use adapters::Wire;
use gateway::{Body, reply};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};

pub enum Move {
    Say(String),
    Call { name: String, input: Value },
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// All the text in a tool's result, however it is wrapped.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect::<Vec<_>>().join("\n"),
        Value::Object(fields) => {
            fields.iter().filter(|(key, _)| *key != "type").map(|(_, field)| text(field)).collect()
        }
        _ => String::new(),
    }
}

pub fn offers_tools(body: &Value) -> bool {
    let any = |tools: &Value| {
        items(tools).iter().any(|tool| tool.get("functionDeclarations") != Some(&json!([])))
    };
    any(&body["tools"]) || items(&body["input"]).iter().any(|item| any(&item["tools"]))
}

/// The tool results since the model last answered, or `None` if `path` does not ask for a reply.
pub fn results(wire: Wire, path: &str, body: &Value) -> Option<Vec<String>> {
    let (endpoint, list) = match wire {
        Wire::Anthropic => ("/messages", "messages"),
        Wire::Responses => ("/responses", "input"),
        Wire::Chat => ("/chat/completions", "messages"),
        Wire::Gemini => ("eneratecontent", "contents"),
    };
    let mut results = Vec::new();
    for message in items(body.get(list).filter(|_| path.to_lowercase().ends_with(endpoint))?) {
        let parts = [items(&message["content"]), items(&message["parts"])].concat();
        let calls = |part: &Value| part["type"] == "tool_use" || part.get("functionCall").is_some();
        let from_model = message["role"] == "assistant" || message["role"] == "model";
        if from_model && !parts.iter().any(calls) && items(&message["tool_calls"]).is_empty() {
            results.clear();
        }
        match wire {
            Wire::Anthropic => results.extend(
                parts
                    .iter()
                    .filter(|part| part["type"] == "tool_result")
                    .map(|part| text(&part["content"])),
            ),
            Wire::Responses => results.extend(message.get("output").map(text)),
            Wire::Chat => {
                results.extend((message["role"] == "tool").then(|| text(&message["content"])))
            }
            Wire::Gemini => results.extend(
                parts
                    .iter()
                    .filter_map(|part| part.pointer("/functionResponse/response"))
                    .map(text),
            ),
        }
    }
    Some(results)
}

pub fn respond(wire: Wire, path: &str, request: &Value, next: Move) -> Response<Body> {
    let id = sandbox::random_token();
    let events = match wire {
        Wire::Anthropic => anthropic(&id, &request["model"], next),
        Wire::Responses => responses(&id, next),
        Wire::Chat => chat(&id, &request["model"], next),
        Wire::Gemini if !path.contains("stream") => {
            return reply(StatusCode::OK, "application/json", gemini(next).to_string());
        }
        Wire::Gemini => vec![gemini(next)],
    };
    let named = |event: &Value| {
        event["type"].as_str().map(|kind| format!("event: {kind}\n")).unwrap_or_default()
    };
    let mut stream: String =
        events.iter().map(|event| format!("{}data: {event}\n\n", named(event))).collect();
    stream.extend((wire == Wire::Chat).then_some("data: [DONE]\n\n"));
    reply(StatusCode::OK, "text/event-stream", stream)
}

fn anthropic(id: &str, model: &Value, next: Move) -> Vec<Value> {
    let (block, delta, stop) = match next {
        Move::Say(text) => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
            "end_turn",
        ),
        Move::Call { name, input } => (
            json!({ "type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        ),
    };
    let usage = json!({ "input_tokens": 10, "output_tokens": 5 });
    let message = json!({ "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn responses(id: &str, next: Move) -> Vec<Value> {
    let said = if let Move::Say(text) = &next { Some(text.clone()) } else { None };
    let item = match next {
        Move::Say(text) => {
            json!({ "type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": [{ "type": "output_text", "text": text }] })
        }
        Move::Call { name, input: Value::String(input) } => {
            json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input })
        }
        Move::Call { name, input } => {
            json!({ "type": "function_call", "id": format!("fc_{id}"), "status": "completed", "call_id": id, "name": name, "arguments": input.to_string() })
        }
    };
    let usage = json!({ "input_tokens": 10, "output_tokens": 5, "total_tokens": 15 });
    let delta = said.map(|text| json!({ "type": "response.output_text.delta", "item_id": item["id"], "output_index": 0, "delta": text }));
    let start = [
        json!({ "type": "response.created", "response": { "id": id, "created_at": 0, "model": "scripted" } }),
        json!({ "type": "response.output_item.added", "output_index": 0, "item": item }),
    ];
    let end = [
        json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
        json!({ "type": "response.completed", "response": { "id": id, "status": "completed", "usage": usage } }),
    ];
    start.into_iter().chain(delta).chain(end).collect()
}

fn chat(id: &str, model: &Value, next: Move) -> Vec<Value> {
    let (delta, finish) = match next {
        Move::Say(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        Move::Call { name, input } => {
            let function = json!({ "name": name, "arguments": input.to_string() });
            let call = json!({ "index": 0, "id": format!("call_{id}"), "type": "function", "function": function });
            (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
        }
    };
    let chunk = |choice, usage| json!({ "id": id, "object": "chat.completion.chunk", "created": 0, "model": model, "choices": [choice], "usage": usage });
    let usage = json!({ "prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15 });
    vec![
        chunk(json!({ "index": 0, "delta": delta }), Value::Null),
        chunk(json!({ "index": 0, "delta": {}, "finish_reason": finish }), usage),
    ]
}

fn gemini(next: Move) -> Value {
    let part = match next {
        Move::Say(text) => json!({ "text": text }),
        Move::Call { name, input } => json!({ "functionCall": { "name": name, "args": input } }),
    };
    json!({
        "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }],
        "usageMetadata": { "promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15 },
    })
}
