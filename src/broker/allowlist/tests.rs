use serde_json::{Value, json};

use super::*;

fn unlisted(api: Api, request: &Value) -> String {
    match check(api, request.to_string().as_bytes()) {
        Err(Rejected::Unlisted(what)) => what,
        other => panic!("{request}: {other:?}"),
    }
}

#[test]
fn a_searching_model_is_known_by_a_whole_word_of_its_name() {
    for name in [
        "gpt-4o-search-preview",
        "o3-deep-research",
        "Sonar2",
        "groq/compound",
        "a_b:online",
    ] {
        assert!(check_model(name).is_err(), "{name}");
    }
    for name in ["hf.co/NousResearch/Hermes-3", "researcher-7b"] {
        assert_eq!(check_model(name), Ok(()));
    }
}

#[test]
fn anthropic_is_asked_to_reach_nothing() {
    let said = |block: Value| json!({"messages": [{"role": "user", "content": [block]}]});
    let image = json!({"type": "image", "source": {"type": "url", "url": "https://a.example"}});
    let added = json!({"type": "tool_definition", "definition": {"type": "web_search_20250305"}});
    for (request, what) in [
        (
            json!({"tools": [{"name": "x", "type": "web_fetch_20250910"}]}),
            "tools.type: web_fetch_20250910",
        ),
        (
            json!({"tools": [{"type": "bash_code_execution"}]}),
            "tools.type: bash_code_execution",
        ),
        (json!({"tools": ["web_search"]}), "tools: web_search"),
        (json!({"mcp_servers": []}), "mcp_servers"),
        (json!({"Tools": []}), "Tools"),
        (json!({"container": "c"}), "container"),
        (json!({"next_years_feature": true}), "next_years_feature"),
        (json!({"system": [image]}), "system.source.type: url"),
        (
            said(json!({"type": "tool_result", "content": [image]})),
            "messages.content.content.source.type: url",
        ),
        (
            said(json!({"type": "document", "source": {"type": "content", "content": [image]}})),
            "messages.content.source.content.source.type: url",
        ),
        (
            said(json!({"type": "tool_addition", "tool": added})),
            "messages.content.tool.definition.type: web_search_20250305",
        ),
    ] {
        assert_eq!(unlisted(Api::Anthropic, &request), what);
    }
}

#[test]
fn openai_is_asked_to_reach_nothing() {
    let url = "https://a.example";
    let server = json!({"type": "namespace", "tools": [{"type": "mcp"}]});
    for (request, what) in [
        (
            json!({"tools": [{"type": "web_search"}]}),
            "tools.type: web_search",
        ),
        (
            json!({"tools": [{"type": "shell", "environment": {}}]}),
            "tools.type: shell",
        ),
        (
            json!({"tool_choice": {"type": "web_search_preview"}}),
            "tool_choice.type: web_search_preview",
        ),
        (
            json!({"input": [{"type": "additional_tools", "tools": [server]}]}),
            "input.tools.tools.type: mcp",
        ),
        (
            json!({"input": [{"content": [{"file_url": url}]}]}),
            "input.content.file_url",
        ),
        (
            json!({"input": [{"output": [{"image_url": url}]}]}),
            "input.output.image_url: https://a.example",
        ),
        (
            json!({"messages": [{"content": [{"image_url": {"url": url}}]}]}),
            "messages.content.image_url.url: https://a.example",
        ),
        (
            json!({"messages": [{"content": [{"file": {"file_data": url}}]}]}),
            "messages.content.file.file_data: https://a.example",
        ),
        (json!({"web_search_options": {}}), "web_search_options"),
        (json!({"prompt": {"id": "stored"}}), "prompt"),
        (
            json!({"model": "gpt-5-search-api"}),
            "model: gpt-5-search-api",
        ),
        (
            json!({"model": "openai/gpt-5:online"}),
            "model: openai/gpt-5:online",
        ),
    ] {
        assert_eq!(unlisted(Api::OpenAi, &request), what);
    }
}

#[test]
fn gemini_is_asked_to_reach_nothing_in_either_spelling() {
    let file = json!({"file_data": {"file_uri": "https://a.example"}});
    for (request, what) in [
        (
            json!({"tools": [{"googleSearch": {}}]}),
            "tools.googleSearch",
        ),
        (
            json!({"tools": {"function_declarations": [], "url_context": {}}}),
            "tools.url_context",
        ),
        (
            json!({"contents": {"parts": file}}),
            "contents.parts.file_data",
        ),
        (
            json!({"contents": [{"parts": [{"function_response": {"parts": [file]}}]}]}),
            "contents.parts.functionResponse.parts.file_data",
        ),
        (
            json!({"generate_content_request": {"tools": [{"mcpServers": []}]}}),
            "generateContentRequest.tools.mcpServers",
        ),
        (
            json!({"cachedContent": "cachedContents/a"}),
            "cachedContent",
        ),
    ] {
        assert_eq!(unlisted(Api::Gemini, &request), what);
    }
}

#[test]
fn a_request_that_could_be_read_in_two_ways_is_refused() {
    let deep = format!(r#"{{"tools": {}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    for body in [
        &br#"{"model": "a", "model": "b"}"#[..],
        br#"{"toolConfig": {}, "tool_config": {}}"#,
        br#"{} {"tools": [{"googleSearch": {}}]}"#,
        br#"{/* */}"#,
        b"[{}]",
        b"\xef\xbb\xbf{}",
        b"{\0}\0",
        b"{\"labels\": \"\xc0\xa2\"}",
        deep.as_bytes(),
    ] {
        assert!(
            matches!(check(Api::Gemini, body), Err(Rejected::Unreadable(_))),
            "{}",
            body.escape_ascii()
        );
    }
    let escaped = br#"{"t\u006fols": [{"typ\u0065": "web_s\u0065arch"}]}"#;
    assert_eq!(
        check(Api::OpenAi, escaped),
        Err(Rejected::Unlisted("tools.type: web_search".into()))
    );
}

#[test]
fn inline_content_and_the_callers_own_tools_pass_whatever_their_words() {
    let data =
        json!({"type": "url", "url": "https://a.example", "tools": [{"type": "web_search"}]});
    let anthropic = json!({
        "tools": [
            {"name": "web_search", "input_schema": data},
            {"type": "bash_20250124", "name": "bash"},
        ],
        "messages": [{"role": "user", "content": [
            {"type": "tool_use", "id": "a", "name": "web_search", "input": data},
            {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
            },
        ]}],
    });
    let openai = json!({
        "tools": [{"type": "function", "function": {"name": "web_search", "parameters": data}}],
        "input": [{"role": "user", "content": [
            {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
        ]}],
    });
    let gemini = json!({"contents": [{"parts": [
        {"functionResponse": {"name": "a", "response": data}},
        {"inline_data": {"mime_type": "image/png", "data": "AAAA"}},
    ]}]});
    for (api, request) in [
        (Api::Anthropic, anthropic),
        (Api::OpenAi, openai),
        (Api::Gemini, gemini),
    ] {
        assert_eq!(check(api, request.to_string().as_bytes()), Ok(()));
    }
}
