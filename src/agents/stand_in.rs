//! A scripted model's turn in each vendor's API, to try a CLI without a vendor. The tests include this file too.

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

/// Every reply is of 1,000 tokens in, 400 of them from the cache, and 100 out, 30 of them reasoning.
pub fn reply(request: &Asked<'_>, turn: &Turn) -> Answer {
    let call = format!("call_{}", turns_taken(request.body));
    match request.path {
        path if path.starts_with("/v1/messages") => anthropic(request, turn, &call),
        path if path.ends_with("/responses") => openai(request, turn, &call),
        _ => gemini(request, turn),
    }
}

fn anthropic(request: &Asked<'_>, turn: &Turn, call: &str) -> Answer {
    let tool = |name: &str, input: &Value| {
        let block = json!({"type": "tool_use", "id": call, "name": name, "input": {}});
        (
            block,
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        )
    };
    let (block, delta, stop) = match turn {
        Turn::Say(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
        Turn::Shell(command) => tool("Bash", &json!({"command": command})),
        Turn::Tool(server, name, arguments) => tool(&format!("mcp__{server}__{name}"), arguments),
        Turn::Write(path) => tool("Write", &file(path)),
        Turn::Own(name, arguments) => tool(name, arguments),
    };
    let usage = json!({"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1});
    let message = json!({"id": call, "type": "message", "role": "assistant", "model": request.body["model"], "content": [], "usage": usage});
    Answer::Events(vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 100}}),
        json!({"type": "message_stop"}),
    ])
}

fn openai(request: &Asked<'_>, turn: &Turn, call: &str) -> Answer {
    let script = |tool: &str, input: &Value| {
        let input = format!("text(await tools.{}({input}))", tool.replace('-', "_"));
        json!({"type": "custom_tool_call", "name": "exec", "call_id": call, "input": input})
    };
    let item = match turn {
        Turn::Say(text) => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        // Codex's default model has no tools but one that runs JavaScript.
        Turn::Tool(server, name, arguments) => script(&format!("mcp__{server}__{name}"), arguments),
        Turn::Write(path) => script(
            "apply_patch",
            &json!(format!(
                "*** Begin Patch\n*** Add File: {path}\n+text\n*** End Patch"
            )),
        ),
        Turn::Own(name, arguments) if request.body["tools"].is_null() => script(name, arguments),
        Turn::Own(name, arguments) => {
            json!({"type": "function_call", "name": name, "call_id": call, "arguments": arguments.to_string()})
        }
        Turn::Shell(command) if request.body["tools"].is_null() => {
            script("exec_command", &json!({"cmd": command}))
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
    Answer::Events(vec![
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": call, "usage": usage}}),
    ])
}

fn gemini(request: &Asked<'_>, turn: &Turn) -> Answer {
    let answer = |part: Value| {
        let answer = json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 70, "thoughtsTokenCount": 30, "totalTokenCount": 1100,
            },
        });
        // The API that a login uses wraps it.
        if request.path.starts_with("/v1internal") {
            json!({"response": answer})
        } else {
            answer
        }
    };
    let tool = |name: &str, arguments: &Value| {
        Answer::Events(vec![answer(
            json!({"functionCall": {"name": name, "args": arguments}}),
        )])
    };
    match turn {
        // With no model named, the CLI first asks a small one how hard the task is.
        _ if request.path.ends_with(":generateContent") => {
            let verdict = json!({"complexity_reasoning": "It is small.", "complexity_score": 10});
            Answer::Json(answer(json!({"text": verdict.to_string()})))
        }
        Turn::Say(text) => Answer::Events(vec![answer(json!({"text": text}))]),
        Turn::Shell(command) => tool("run_shell_command", &json!({"command": command})),
        Turn::Tool(server, name, arguments) => tool(&format!("mcp_{server}_{name}"), arguments),
        Turn::Write(path) => tool("write_file", &file(path)),
        Turn::Own(name, arguments) => tool(name, arguments),
    }
}

fn file(path: &str) -> Value {
    json!({"file_path": format!("/workspace/repo/{path}"), "content": "text\n"})
}
