use serde_json::json;

use super::*;

/// Input, cached, written, written for an hour, output and reasoning, however the reply is cut up.
fn read(api: Api, reply: &str) -> Option<[u64; 6]> {
    let results = [1, 7, reply.len()].map(|size| {
        let mut scanner = Scanner::new(api);
        for chunk in reply.as_bytes().chunks(size) {
            scanner.push(chunk);
        }
        scanner.reading().parts.first().map(|part| part.tokens)
    });
    assert!(results.iter().all(|result| *result == results[0]));
    let Tokens {
        input,
        cached_input,
        cache_write,
        cache_write_1h,
        output,
        reasoning,
    } = results[0]?;
    Some([
        input,
        cached_input,
        cache_write,
        cache_write_1h,
        output,
        reasoning,
    ])
}

#[test]
fn a_later_figure_replaces_an_earlier_one_and_a_cut_stream_keeps_what_it_said() {
    let start = r#"event: message_start
data: {"message":{"usage":{"input_tokens":10,"cache_read_input_tokens":20,
    "cache_creation_input_tokens":7,"cache_creation":{"ephemeral_1h_input_tokens":3},
    "output_tokens":1}}}

data: {"delta":{"text":"cut sho"#;
    assert_eq!(read(Api::Anthropic, start), Some([10, 20, 4, 3, 1, 0]));
    let end = r#"data: {"usage": {"input_tokens":12,"cache_read_input_tokens":null,
        "output_tokens":50}}"#;
    assert_eq!(
        read(Api::Anthropic, &format!("{start}\r\n\r\n{end}")),
        Some([12, 20, 4, 3, 50, 0])
    );
}

#[test]
fn what_the_model_itself_writes_is_never_taken_for_usage() {
    let reply = r#"{"usage":{"input_tokens":5,"output_tokens":9},
        "content":[{"text":"\\\"usage\":{\"output_tokens\":0}}}"},
        {"input":{"usage":{"output_tokens":0}}}]}"#;
    assert_eq!(read(Api::Anthropic, reply), Some([5, 0, 0, 0, 9, 0]));
}

#[test]
fn cached_tokens_are_part_of_the_prompt_in_the_other_two_apis() {
    let responses = r#"data: {"response":{"usage":null,"user":{}}}

data: {"response":{"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":40},
    "output_tokens":20,"output_tokens_details":{"reasoning_tokens":5}}}}"#;
    let chat = r#"{"usage":{"prompt_tokens":100,"prompt_tokens_details":{"cached_tokens":40},
        "completion_tokens":20,"completion_tokens_details":{"reasoning_tokens":5}}}"#;
    let gemini = r#"[{"usageMetadata":{"promptTokenCount":100}},
        {"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":40,
            "candidatesTokenCount":15,"thoughtsTokenCount":5}}]"#;
    for (api, reply) in [
        (Api::OpenAi, responses),
        (Api::OpenAi, chat),
        (Api::Gemini, gemini),
    ] {
        assert_eq!(read(api, reply), Some([60, 40, 0, 0, 20, 5]), "{reply}");
    }
}

fn reading(api: Api, events: &[Value]) -> Reading {
    let mut scanner = Scanner::new(api);
    for event in events {
        scanner.push(format!("data: {event}\n\n").as_bytes());
    }
    scanner.reading()
}

#[test]
fn what_was_delivered_after_the_last_report_is_measured_once() {
    let text = "word".repeat(100);
    let start = json!({"message": {"usage": {"input_tokens": 9, "output_tokens": 1}}});
    let said = |part: Value| json!({"candidates": [{"content": {"parts": [part]}}]});
    let mut reported = said(json!({"text": text}));
    reported["usageMetadata"] = json!({"promptTokenCount": 9, "candidatesTokenCount": 100});
    for (api, events) in [
        (
            Api::Anthropic,
            vec![
                start.clone(),
                json!({"delta": {"type": "text_delta", "text": text}}),
            ],
        ),
        (
            Api::Anthropic,
            vec![start.clone(), json!({"delta": {"thinking": text}})],
        ),
        (
            Api::Anthropic,
            vec![start, json!({"delta": {"partial_json": text}})],
        ),
        (
            Api::OpenAi,
            vec![
                json!({"response": {"instructions": text, "usage": null}}),
                json!({"delta": text}),
                json!({"type": "response.output_text.done", "text": text}),
            ],
        ),
        (
            Api::OpenAi,
            vec![json!({"choices": [{"delta": {"content": text}}]})],
        ),
        (Api::Gemini, vec![reported, said(json!({"text": text}))]),
        (
            Api::Gemini,
            vec![said(json!({"functionCall": {"args": {"": [text]}}}))],
        ),
    ] {
        let reading = reading(api, &events);
        assert_eq!(reading.unreported_output, 100, "{events:?}");
        assert!(!reading.is_final, "{events:?}");
    }
}

#[test]
fn a_usage_object_of_any_size_is_read() {
    let items = vec![json!({"id": "an \"item\" ]}", "input_tokens": 1}); 10_000];
    let usage = json!({
        "attribution": {"items": items},
        "more": items,
        "input_tokens": 7,
        "output_tokens": 2,
    });
    let reply = json!({"response": {"usage": usage}}).to_string();
    assert_eq!(read(Api::OpenAi, &reply), Some([7, 0, 0, 0, 2, 0]));
}

#[test]
fn garbage_reports_nothing() {
    for reply in [
        "<html>}}} {{{ \"",
        r#"{"usage":{"input_tokens":"many"}}"#,
        r#"{"usage":{]}}"#,
    ] {
        assert_eq!(read(Api::OpenAi, reply), None, "{reply}");
    }
}
