//! The check of what a request asks its provider for.

use serde_json::{Value, json};

use crate::goals::Goals;
use crate::measure::{ROUNDS, median_time};

/// Long conversations in each API. Short turns have the most keys for each byte, and code the most
/// escapes.
pub fn requests(goals: &mut Goals) {
    let code = "    let name = \"café\";\n".repeat(400);
    for (what, text, turns) in [("short turns", "ok", 4000), ("long turns", &code, 100)] {
        for api in ["anthropic", "openai", "gemini"] {
            let body = conversation(api, text, turns).to_string();
            let round = |_| assert!(agentlab::passes_the_check_of_reach(api, body.as_bytes()));
            let time = median_time(ROUNDS, round);
            let what = format!("{api}, {} kB of {what}, for each 100 kB", body.len() / 1000);
            goals.at_most(&what, time / (body.len() as f64 / 1e5), 1.0, " ms");
        }
    }
}

fn conversation(api: &str, text: &str, turns: usize) -> Value {
    let arguments = json!({"command": "ls"});
    let (key, call, result) = match api {
        "anthropic" => (
            "messages",
            json!({
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "sh", "input": arguments}],
            }),
            json!({
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "1", "content": text}],
            }),
        ),
        "openai" => (
            "input",
            json!({
                "type": "function_call",
                "call_id": "1",
                "name": "sh",
                "arguments": arguments.to_string(),
            }),
            json!({"type": "function_call_output", "call_id": "1", "output": text}),
        ),
        _ => (
            "contents",
            json!({
                "role": "model",
                "parts": [{"functionCall": {"name": "sh", "args": arguments}}],
            }),
            json!({
                "role": "user",
                "parts": [{"functionResponse": {"name": "sh", "response": {"output": text}}}],
            }),
        ),
    };
    let mut steps = Vec::new();
    for _ in 0..turns {
        steps.push(&call);
        steps.push(&result);
    }
    json!({key: steps})
}
