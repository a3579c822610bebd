//! A model's turn, in each vendor's API.

use serde_json::{Value, json};

use super::model::{Model, Reply, Request};

/// Made-up keys, by the variables that agentlab looks in.
pub const KEYS: [(&str, &str); 3] = [
    ("ANTHROPIC_API_KEY", "made-up-anthropic-key"),
    ("OPENAI_API_KEY", "made-up-openai-key"),
    ("GEMINI_API_KEY", "made-up-gemini-key"),
];

#[derive(Clone)]
pub enum Turn {
    Shell(String),
    Say(String),
    /// One of agentlab's own tools, and its arguments.
    Tool(&'static str, Value),
}

/// A model that runs these commands, one a turn, and then says `last_words`.
pub fn scripted(commands: &[&str], last_words: &str) -> Model {
    let mut turns: Vec<Turn> = commands.iter().map(|command| Turn::Shell((*command).into())).collect();
    turns.push(Turn::Say(last_words.into()));
    Model::start(move |request| next(request, &turns))
}

/// The turn that the conversation has come to.
pub fn next(request: &Request, turns: &[Turn]) -> Reply {
    reply(request, &turns[turns_taken(request).min(turns.len() - 1)])
}

/// How many tool results the conversation holds.
pub fn turns_taken(request: &Request) -> usize {
    let body = request.body.to_string();
    let results = [r#""type":"tool_result""#, r#"_call_output""#, r#""functionResponse":"#];
    results.iter().map(|mark| body.matches(mark).count()).sum()
}

/// Every reply is of 1,000 tokens in, 400 of them from the cache, and 100 out, 30 of them reasoning.
pub fn reply(request: &Request, turn: &Turn) -> Reply {
    let call = format!("call_{}", turns_taken(request));
    match request.path.as_str() {
        path if path.starts_with("/v1/messages") => anthropic(request, turn, &call),
        "/v1/responses" => openai(request, turn, &call),
        _ => gemini(request, turn),
    }
}

fn anthropic(request: &Request, turn: &Turn, call: &str) -> Reply {
    let (block, delta, stop) = match turn {
        Turn::Say(text) => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn")
        }
        Turn::Shell(command) => (
            json!({"type": "tool_use", "id": call, "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        Turn::Tool(name, arguments) => (
            json!({"type": "tool_use", "id": call, "name": format!("mcp__agentlab__{name}"), "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            "tool_use",
        ),
    };
    let usage = json!({"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1});
    let message = json!({"id": call, "type": "message", "role": "assistant", "model": request.body["model"], "content": [], "usage": usage});
    Reply::events([
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 100}}),
        json!({"type": "message_stop"}),
    ])
}

fn openai(request: &Request, turn: &Turn, call: &str) -> Reply {
    let item = match turn {
        Turn::Say(text) => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        Turn::Tool(name, arguments) => {
            let input = format!("text(await tools.mcp__agentlab__{name}({arguments}))");
            json!({"type": "custom_tool_call", "name": "exec", "call_id": call, "input": input})
        }
        // Codex's default model has no tools but one that runs JavaScript.
        Turn::Shell(command) if request.body["tools"].is_null() => {
            let input = format!("text(await tools.exec_command({}))", json!({"cmd": command}));
            json!({"type": "custom_tool_call", "name": "exec", "call_id": call, "input": input})
        }
        Turn::Shell(command) => {
            let arguments = json!({"cmd": command}).to_string();
            json!({"type": "function_call", "name": "exec_command", "call_id": call, "arguments": arguments})
        }
    };
    let usage = json!({
        "input_tokens": 1000, "input_tokens_details": {"cached_tokens": 400},
        "output_tokens": 100, "output_tokens_details": {"reasoning_tokens": 30}, "total_tokens": 1100,
    });
    Reply::events([
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": call, "usage": usage}}),
    ])
}

fn gemini(request: &Request, turn: &Turn) -> Reply {
    let answer = |part: Value| {
        json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 70, "thoughtsTokenCount": 30},
        })
    };
    match turn {
        // With no model named, the CLI first asks a small one how hard the task is.
        _ if request.path.ends_with(":generateContent") => {
            let verdict = json!({"complexity_reasoning": "It is small.", "complexity_score": 10});
            Reply::json(200, &answer(json!({"text": verdict.to_string()})))
        }
        Turn::Say(text) => Reply::events([answer(json!({"text": text}))]),
        Turn::Tool(name, arguments) => Reply::events([answer(
            json!({"functionCall": {"name": format!("mcp_agentlab_{name}"), "args": arguments}}),
        )]),
        Turn::Shell(command) => Reply::events([answer(
            json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}}),
        )]),
    }
}
