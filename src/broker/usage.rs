//! Finds what a reply says that it used, as the reply goes by.
//!
//! A JSON parser would need a whole event in memory, and one event can hold all of the output. This
//! follows only strings and braces, and keeps only the two small objects that it is looking for. It treats
//! a stream of events and a plain body alike.
//!
//! It also measures what the model has written, for a reply that ends before it says what it used.

use serde_json::{Map, Value};

use super::tier::Tier;
use crate::model::config::Api;
use crate::model::prices::Tokens;

/// Deeper than this a key is the model's own, in the arguments of a tool call.
const DEEPEST: usize = 2;
const MAX_BYTES: usize = 64 << 10;
/// No key or word that is looked for is longer.
const MAX_WORD: usize = 32;
const BYTES_PER_TOKEN: u64 = 4;
/// The lists and objects in a usage object that a price depends on. Others are left out, as they can be large.
const PRICED_DETAILS: [&[u8]; 6] = [
    b"cache_creation",
    b"iterations",
    b"input_tokens_details",
    b"output_tokens_details",
    b"prompt_tokens_details",
    b"completion_tokens_details",
];

pub struct Scanner {
    api: Api,
    /// Later figures replace earlier ones: they are totals so far, not additions.
    usage: Value,
    pub error: Option<Value>,
    /// The reply has come to the point at which its usage covers all of it.
    has_ended: bool,
    /// The tier that the reply names outside its usage.
    service_tier: Option<String>,
    /// What the model has written since the reported output last rose.
    written: Written,
    depth: usize,
    string: Text,
    /// The start of the last string.
    word: Vec<u8>,
    /// What the value that is being read is.
    member: Member,
    /// The depth outside the object of a tool call's arguments, while that is being read.
    arguments_from: Option<usize>,
    is_line_empty: bool,
    keeping: Option<Kept>,
}

/// What a reply has said of itself so far.
#[derive(Default)]
pub struct Reading {
    /// Empty if it has reported nothing.
    pub parts: Vec<Part>,
    /// The multiple of the standard price, if it names its tier.
    pub factor: Option<f64>,
    /// An estimate of the output that has been delivered and is in no part.
    pub unreported_output: u64,
    /// The parts are all that it will cost.
    pub is_final: bool,
}

/// One pass of a model. A reply has several if the provider compacted the prompt or fell back to another model.
#[derive(PartialEq)]
pub struct Part {
    /// `None`: the model of the request.
    pub model: Option<String>,
    pub tokens: Tokens,
}

/// In bytes. Responses sends its text in deltas and then whole, several times, so the two are kept apart.
#[derive(Default)]
struct Written {
    in_deltas: u64,
    otherwise: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Text {
    Outside,
    Inside,
    Escaped,
}

#[derive(Clone, Copy, PartialEq)]
enum Member {
    Usage,
    Error,
    Tier,
    FinishReason,
    Delta,
    Output,
    Arguments,
    Other,
}

impl Member {
    fn named(key: &[u8]) -> Self {
        match key {
            b"usage" | b"usageMetadata" => Self::Usage,
            b"error" => Self::Error,
            b"service_tier" => Self::Tier,
            b"finishReason" => Self::FinishReason,
            b"delta" => Self::Delta,
            b"text" | b"thinking" | b"partial_json" | b"content" | b"reasoning"
            | b"reasoning_content" | b"refusal" => Self::Output,
            b"args" | b"arguments" | b"input" => Self::Arguments,
            _ => Self::Other,
        }
    }
}

struct Kept {
    is_error: bool,
    depth: usize,
    bytes: Vec<u8>,
    /// How many lists and objects are open within it.
    nesting: usize,
    /// The one that is open is being left out.
    is_skipping: bool,
}

impl Kept {
    /// `key` is the last string before this byte.
    fn push(&mut self, byte: u8, is_in_string: bool, key: &[u8]) {
        if !is_in_string && matches!(byte, b'{' | b'[') {
            if self.nesting == 0 && !self.is_error && !PRICED_DETAILS.contains(&key) {
                self.is_skipping = true;
                self.bytes.extend(b"null");
            }
            self.nesting += 1;
        }
        if !self.is_skipping {
            self.bytes.push(byte);
        }
        if !is_in_string && matches!(byte, b'}' | b']') {
            self.nesting = self.nesting.saturating_sub(1);
            self.is_skipping &= self.nesting > 0;
        }
    }
}

impl Scanner {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            usage: Map::new().into(),
            error: None,
            has_ended: false,
            service_tier: None,
            written: Written::default(),
            depth: 0,
            string: Text::Outside,
            word: Vec::new(),
            member: Member::Other,
            arguments_from: None,
            is_line_empty: false,
            keeping: None,
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if let Some(kept) = self
                .keeping
                .as_mut()
                .filter(|kept| kept.bytes.len() < MAX_BYTES)
            {
                kept.push(byte, self.string != Text::Outside, &self.word);
            }
            match (self.string, byte) {
                (_, b'\r') => continue,
                // An empty line ends an event, so one that is garbled cannot hide the next.
                (_, b'\n') if self.is_line_empty => self.end_event(),
                (Text::Escaped, _) => self.string = Text::Inside,
                (Text::Inside, b'"') => self.end_string(),
                (Text::Inside, _) => self.read_string(byte),
                (Text::Outside, b'"') => {
                    self.string = Text::Inside;
                    self.word.clear();
                }
                (Text::Outside, b':') => self.member = Member::named(&self.word),
                (Text::Outside, b',') => self.end_member(),
                (Text::Outside, b'{') => self.open(),
                (Text::Outside, b'}') => self.close(),
                _ => {}
            }
            self.is_line_empty = byte == b'\n';
        }
    }

    /// Tells it that the provider has ended the reply in good order.
    pub fn finish(&mut self) {
        let is_whole = self.depth == 0 && self.error.is_none();
        let has_no_unreported_output = self.written.in_deltas + self.written.otherwise == 0;
        self.has_ended |= self.api == Api::Gemini && is_whole && has_no_unreported_output;
    }

    pub fn reading(&self) -> Reading {
        // Anthropic's totals leave out the passes that it lists here, but for the last.
        let iterations = self.usage["iterations"].as_array().into_iter().flatten();
        let mut parts: Vec<Part> = iterations
            .filter_map(|usage| {
                let model = usage["model"].as_str().map(String::from);
                Some(Part {
                    model,
                    tokens: tokens(self.api, usage)?,
                })
            })
            .collect();
        if parts.is_empty() {
            parts.extend(tokens(self.api, &self.usage).map(|tokens| Part {
                model: None,
                tokens,
            }));
        }
        let in_usage = self.usage["service_tier"]
            .as_str()
            .or(self.usage["serviceTier"].as_str());
        let served = Tier {
            service_tier: in_usage.or(self.service_tier.as_deref()),
            speed: self.usage["speed"].as_str(),
        };
        let is_final = self.has_ended && !parts.is_empty();
        let Written {
            in_deltas,
            otherwise,
        } = self.written;
        let bytes = if in_deltas > 0 { in_deltas } else { otherwise };
        Reading {
            parts,
            factor: served.factor(self.api),
            unreported_output: if is_final {
                0
            } else {
                bytes.div_ceil(BYTES_PER_TOKEN)
            },
            is_final,
        }
    }

    fn read_string(&mut self, byte: u8) {
        if byte == b'\\' {
            self.string = Text::Escaped;
        }
        if self.word.len() < MAX_WORD {
            self.word.push(byte);
        }
        if self.member == Member::Delta {
            self.written.in_deltas += 1;
        } else if matches!(self.member, Member::Output | Member::Arguments)
            || self.arguments_from.is_some()
        {
            self.written.otherwise += 1;
        }
    }

    fn end_string(&mut self) {
        self.string = Text::Outside;
        if self.depth <= DEEPEST {
            match self.member {
                Member::Tier => {
                    self.service_tier = Some(String::from_utf8_lossy(&self.word).into())
                }
                Member::FinishReason => self.has_ended = true,
                _ => {}
            }
        }
    }

    fn end_member(&mut self) {
        self.word.clear();
        self.member = Member::Other;
    }

    fn end_event(&mut self) {
        self.end_member();
        self.string = Text::Outside;
        self.depth = 0;
        self.arguments_from = None;
        self.keeping = None;
    }

    fn open(&mut self) {
        let is_error = self.member == Member::Error;
        let is_wanted = is_error || self.member == Member::Usage;
        if is_wanted && self.keeping.is_none() && (1..=DEEPEST).contains(&self.depth) {
            let bytes = vec![b'{'];
            self.keeping = Some(Kept {
                is_error,
                depth: self.depth,
                bytes,
                nesting: 0,
                is_skipping: false,
            });
        }
        if self.member == Member::Arguments {
            self.arguments_from.get_or_insert(self.depth);
        }
        self.end_member();
        self.depth += 1;
    }

    fn close(&mut self) {
        self.end_member();
        self.depth = self.depth.saturating_sub(1);
        self.arguments_from.take_if(|depth| *depth == self.depth);
        let Some(kept) = self.keeping.take_if(|kept| kept.depth == self.depth) else {
            return;
        };
        let Ok(fields) = serde_json::from_slice::<Map<String, Value>>(&kept.bytes) else {
            return;
        };
        if kept.is_error {
            self.error = Some(fields.into());
            return;
        }
        let output_before = self.reported_output();
        for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            self.usage[key] = value;
        }
        if self.reported_output() > output_before {
            self.written = Written::default();
        }
        self.has_ended |= match self.api {
            // The usage that is deeper is the one within `message_start`.
            Api::Anthropic => kept.depth == 1,
            Api::OpenAi => true,
            // Each of its events has a usage, and the last has a `finishReason`.
            Api::Gemini => false,
        };
    }

    /// Without the reasoning, which is mostly not delivered.
    fn reported_output(&self) -> u64 {
        tokens(self.api, &self.usage)
            .map_or(0, |tokens| tokens.output.saturating_sub(tokens.reasoning))
    }
}

fn tokens(api: Api, usage: &Value) -> Option<Tokens> {
    let any = |paths: &[&str]| paths.iter().find_map(|path| usage.pointer(path)?.as_u64());
    let count = |paths: &[&str]| any(paths).unwrap_or(0);
    Some(match api {
        Api::Anthropic => {
            let cache_write_1h = count(&["/cache_creation/ephemeral_1h_input_tokens"]);
            Tokens {
                input: count(&["/input_tokens"]),
                cached_input: count(&["/cache_read_input_tokens"]),
                cache_write: count(&["/cache_creation_input_tokens"])
                    .saturating_sub(cache_write_1h),
                cache_write_1h,
                output: any(&["/output_tokens"])?,
                reasoning: count(&["/output_tokens_details/thinking_tokens"]),
            }
        }
        // Each pair is the name in Responses, then in Chat Completions.
        Api::OpenAi => {
            let cached_input = count(&[
                "/input_tokens_details/cached_tokens",
                "/prompt_tokens_details/cached_tokens",
            ]);
            let cache_write = count(&[
                "/input_tokens_details/cache_write_tokens",
                "/prompt_tokens_details/cache_write_tokens",
            ]);
            let prompt = any(&["/input_tokens", "/prompt_tokens"])?;
            Tokens {
                input: prompt
                    .saturating_sub(cached_input)
                    .saturating_sub(cache_write),
                cached_input,
                cache_write,
                cache_write_1h: 0,
                output: count(&["/output_tokens", "/completion_tokens"]),
                reasoning: count(&[
                    "/output_tokens_details/reasoning_tokens",
                    "/completion_tokens_details/reasoning_tokens",
                ]),
            }
        }
        Api::Gemini => {
            let (cached_input, reasoning) = (
                count(&["/cachedContentTokenCount"]),
                count(&["/thoughtsTokenCount"]),
            );
            let prompt =
                any(&["/promptTokenCount"])?.saturating_add(count(&["/toolUsePromptTokenCount"]));
            Tokens {
                input: prompt.saturating_sub(cached_input),
                cached_input,
                output: count(&["/candidatesTokenCount"]).saturating_add(reasoning),
                reasoning,
                ..Tokens::default()
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Input, cached, written, written for an hour, output and reasoning, however the reply is cut up.
    fn read(api: Api, reply: &str) -> Option<[u64; 6]> {
        let results = [1, 7, reply.len()].map(|size| {
            let mut scanner = Scanner::new(api);
            reply
                .as_bytes()
                .chunks(size)
                .for_each(|chunk| scanner.push(chunk));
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
data: {"message":{"usage":{"input_tokens":10,"cache_read_input_tokens":20,"cache_creation_input_tokens":7,"cache_creation":{"ephemeral_1h_input_tokens":3},"output_tokens":1}}}

data: {"delta":{"text":"cut sho"#;
        assert_eq!(read(Api::Anthropic, start), Some([10, 20, 4, 3, 1, 0]));
        let end = r#"data: {"usage": {"input_tokens":12,"cache_read_input_tokens":null,"output_tokens":50}}"#;
        assert_eq!(
            read(Api::Anthropic, &format!("{start}\r\n\r\n{end}")),
            Some([12, 20, 4, 3, 50, 0])
        );
    }

    #[test]
    fn what_the_model_itself_writes_is_never_taken_for_usage() {
        let reply = r#"{"usage":{"input_tokens":5,"output_tokens":9},"content":[{"text":"\\\"usage\":{\"output_tokens\":0}}}"},
            {"input":{"usage":{"output_tokens":0}}}]}"#;
        assert_eq!(read(Api::Anthropic, reply), Some([5, 0, 0, 0, 9, 0]));
    }

    #[test]
    fn cached_tokens_are_part_of_the_prompt_in_the_other_two_apis() {
        let responses = r#"data: {"response":{"usage":null,"user":{}}}

data: {"response":{"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":40},"output_tokens":20,"output_tokens_details":{"reasoning_tokens":5}}}}"#;
        let chat = r#"{"usage":{"prompt_tokens":100,"prompt_tokens_details":{"cached_tokens":40},"completion_tokens":20,"completion_tokens_details":{"reasoning_tokens":5}}}"#;
        let gemini = r#"[{"usageMetadata":{"promptTokenCount":100}},
            {"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":40,"candidatesTokenCount":15,"thoughtsTokenCount":5}}]"#;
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
        events
            .iter()
            .for_each(|event| scanner.push(format!("data: {event}\n\n").as_bytes()));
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
        let usage = json!({"attribution": {"items": items}, "more": items, "input_tokens": 7, "output_tokens": 2});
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
}
