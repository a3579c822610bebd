//! A scripted model's turn in each vendor's API, to try a CLI without a vendor.
//!
//! The test suite includes this file too, so it imports nothing from the crate.

use serde_json::{Value, json};

pub struct Asked<'a> {
    pub path: &'a str,
    pub body: &'a Value,
}

pub enum Answer {
    Json(Value),
    Events(Vec<Value>),
}

#[derive(Clone)]
pub enum Turn {
    Shell(String),
    Say(String),
    /// An MCP server, one of its tools, and the arguments.
    Tool(&'static str, &'static str, Value),
    /// With the CLI's own tool for making a file.
    Write(&'static str),
    /// Any other of the CLI's own tools, and the arguments.
    #[allow(dead_code, reason = "only the tests use it")]
    Own(&'static str, Value),
}

/// How many tool results the conversation holds.
pub fn turns_taken(body: &Value) -> usize {
    let body = body.to_string();
    let results = [
        r#""type":"tool_result""#,
        r#"_call_output""#,
        r#""functionResponse":"#,
    ];
    results.iter().map(|mark| body.matches(mark).count()).sum()
}

/// Every reply is of 1,000 tokens in, 400 of them from the cache, and 100 out, 30 of them
/// reasoning.
pub fn reply(request: &Asked<'_>, turn: &Turn) -> Answer {
    let call_id = format!("call_{}", turns_taken(request.body));
    match request.path {
        path if path.starts_with("/v1/messages") => anthropic(request, turn, &call_id),
        path if path.ends_with("/responses") => openai(request, turn, &call_id),
        _ => gemini(request, turn),
    }
}

fn anthropic(request: &Asked<'_>, turn: &Turn, call_id: &str) -> Answer {
    let tool_use = |name: &str, input: &Value| {
        let block = json!({"type": "tool_use", "id": call_id, "name": name, "input": {}});
        let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
        (block, delta)
    };
    let (block, delta) = match turn {
        Turn::Say(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
        ),
        Turn::Shell(command) => tool_use("Bash", &json!({"command": command})),
        Turn::Tool(server, name, arguments) => {
            tool_use(&format!("mcp__{server}__{name}"), arguments)
        }
        Turn::Write(path) => tool_use("Write", &write_arguments(path)),
        Turn::Own(name, arguments) => tool_use(name, arguments),
    };
    let stop_reason = match turn {
        Turn::Say(_) => "end_turn",
        _ => "tool_use",
    };
    let message = json!({
        "id": call_id,
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": [],
        "usage": {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1},
    });
    Answer::Events(vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason},
            "usage": {"output_tokens": 100},
        }),
        json!({"type": "message_stop"}),
    ])
}

fn openai(request: &Asked<'_>, turn: &Turn, call_id: &str) -> Answer {
    // Codex's default model has no tools but one that runs JavaScript, which calls the others.
    let script_call = |tool: &str, input: &Value| {
        let input = format!("text(await tools.{}({input}))", tool.replace('-', "_"));
        json!({"type": "custom_tool_call", "name": "exec", "call_id": call_id, "input": input})
    };
    let call = |tool: &str, input: &Value| {
        if request.body["tools"].is_null() {
            return script_call(tool, input);
        }
        let arguments = input.to_string();
        json!({"type": "function_call", "name": tool, "call_id": call_id, "arguments": arguments})
    };
    let item = match turn {
        Turn::Say(text) => json!({
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": text}],
        }),
        Turn::Shell(command) => call("exec_command", &json!({"cmd": command})),
        Turn::Tool(server, name, arguments) => {
            script_call(&format!("mcp__{server}__{name}"), arguments)
        }
        Turn::Write(path) => {
            let patch = format!("*** Begin Patch\n*** Add File: {path}\n+text\n*** End Patch");
            script_call("apply_patch", &patch.into())
        }
        Turn::Own(name, arguments) => call(name, arguments),
    };
    let usage = json!({
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 400},
        "output_tokens": 100,
        "output_tokens_details": {"reasoning_tokens": 30},
        "total_tokens": 1100,
    });
    Answer::Events(vec![
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": call_id, "usage": usage}}),
    ])
}

fn gemini(request: &Asked<'_>, turn: &Turn) -> Answer {
    // With no model named, the CLI first asks a small one how hard the task is.
    if request.path.ends_with(":generateContent") {
        let verdict = json!({"complexity_reasoning": "It is small.", "complexity_score": 10});
        let part = json!({"text": verdict.to_string()});
        return Answer::Json(gemini_response(request, part));
    }
    let call = |name: &str, args: &Value| json!({"functionCall": {"name": name, "args": args}});
    let part = match turn {
        Turn::Say(text) => json!({"text": text}),
        Turn::Shell(command) => call("run_shell_command", &json!({"command": command})),
        Turn::Tool(server, name, arguments) => call(&format!("mcp_{server}_{name}"), arguments),
        Turn::Write(path) => call("write_file", &write_arguments(path)),
        Turn::Own(name, arguments) => call(name, arguments),
    };
    Answer::Events(vec![gemini_response(request, part)])
}

fn gemini_response(request: &Asked<'_>, part: Value) -> Value {
    let response = json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": 1000,
            "cachedContentTokenCount": 400,
            "candidatesTokenCount": 70,
            "thoughtsTokenCount": 30,
            "totalTokenCount": 1100,
        },
    });
    // The API that a login uses wraps its response.
    if request.path.starts_with("/v1internal") {
        json!({"response": response})
    } else {
        response
    }
}

fn write_arguments(path: &str) -> Value {
    json!({"file_path": format!("/workspace/repo/{path}"), "content": "text\n"})
}
