//! Finds what a reply says that it used, as the reply goes by.
//!
//! A JSON parser would need a whole event in memory, and one event can hold all of the output. This
//! follows only strings and braces, and keeps only the two small objects that it is looking for. It treats
//! a stream of events and a plain body alike.

use serde_json::{Map, Value};

use crate::documents::config::Api;
use crate::documents::prices::Tokens;

/// Deeper than this a key is the model's own, in the arguments of a tool call.
const DEEPEST: usize = 2;
const LARGEST: usize = 64 << 10;

#[derive(Default)]
pub struct Scanner {
    /// Later figures replace earlier ones: they are totals so far, not additions.
    usage: Option<Map<String, Value>>,
    pub error: Option<Value>,
    depth: usize,
    string: Text,
    /// The start of the last string.
    key: Vec<u8>,
    is_line_empty: bool,
    keeping: Option<Kept>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Text {
    #[default]
    Outside,
    Inside,
    Escaped,
}

struct Kept {
    is_error: bool,
    depth: usize,
    bytes: Vec<u8>,
}

impl Scanner {
    /// Returns whether it found anything new.
    pub fn push(&mut self, chunk: &[u8]) -> bool {
        let mut has_news = false;
        for &byte in chunk {
            if let Some(kept) = self.keeping.as_mut().filter(|kept| kept.bytes.len() < LARGEST) {
                kept.bytes.push(byte);
            }
            match (self.string, byte) {
                (_, b'\r') => continue,
                // An empty line ends an event, so one that is garbled cannot hide the next.
                (_, b'\n') if self.is_line_empty => {
                    (self.string, self.depth, self.keeping) = (Text::Outside, 0, None)
                }
                (Text::Escaped, _) => self.string = Text::Inside,
                (Text::Inside, b'\\') => self.string = Text::Escaped,
                (Text::Inside, b'"') => self.string = Text::Outside,
                (Text::Inside, _) if self.key.len() < 16 => self.key.push(byte),
                (Text::Outside, b'"') => (self.string, _) = (Text::Inside, self.key.clear()),
                (Text::Outside, b',') => self.key.clear(),
                (Text::Outside, b'{') => self.open(),
                (Text::Outside, b'}') => has_news |= self.close(),
                _ => {}
            }
            self.is_line_empty = byte == b'\n';
        }
        has_news
    }

    pub fn tokens(&self, api: Api) -> Option<Tokens> {
        let usage = Value::Object(self.usage.clone()?);
        let any = |paths: &[&str]| paths.iter().find_map(|path| usage.pointer(path)?.as_u64());
        let count = |paths: &[&str]| any(paths).unwrap_or(0);
        Some(match api {
            Api::Anthropic => {
                let cache_write_1h = count(&["/cache_creation/ephemeral_1h_input_tokens"]);
                Tokens {
                    input: count(&["/input_tokens"]),
                    cached_input: count(&["/cache_read_input_tokens"]),
                    cache_write: count(&["/cache_creation_input_tokens"]).saturating_sub(cache_write_1h),
                    cache_write_1h,
                    output: any(&["/output_tokens"])?,
                    reasoning: count(&["/output_tokens_details/thinking_tokens"]),
                }
            }
            // Each pair is the name in Responses, then in Chat Completions.
            Api::OpenAi => {
                let cached_input =
                    count(&["/input_tokens_details/cached_tokens", "/prompt_tokens_details/cached_tokens"]);
                let cache_write = count(&[
                    "/input_tokens_details/cache_write_tokens",
                    "/prompt_tokens_details/cache_write_tokens",
                ]);
                let prompt = any(&["/input_tokens", "/prompt_tokens"])?;
                Tokens {
                    input: prompt.saturating_sub(cached_input).saturating_sub(cache_write),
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
                let (cached_input, reasoning) =
                    (count(&["/cachedContentTokenCount"]), count(&["/thoughtsTokenCount"]));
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

    fn open(&mut self) {
        let is_error = self.key == b"error";
        let is_wanted = is_error || self.key == b"usage" || self.key == b"usageMetadata";
        if is_wanted && self.keeping.is_none() && (1..=DEEPEST).contains(&self.depth) {
            self.keeping = Some(Kept { is_error, depth: self.depth, bytes: vec![b'{'] });
        }
        self.depth += 1;
    }

    fn close(&mut self) -> bool {
        self.depth = self.depth.saturating_sub(1);
        let Some(kept) = self.keeping.take_if(|kept| kept.depth == self.depth) else { return false };
        let Ok(fields) = serde_json::from_slice::<Map<String, Value>>(&kept.bytes) else { return false };
        match kept.is_error {
            true => self.error = Some(fields.into()),
            false => self
                .usage
                .get_or_insert_default()
                .extend(fields.into_iter().filter(|(_, value)| !value.is_null())),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Input, cached, written, written for an hour, output and reasoning, however the reply is cut up.
    fn read(api: Api, reply: &str) -> Option<[u64; 6]> {
        let results = [1, 7, reply.len()].map(|size| {
            let mut scanner = Scanner::default();
            reply.as_bytes().chunks(size).for_each(|chunk| _ = scanner.push(chunk));
            scanner.tokens(api)
        });
        assert!(results.iter().all(|result| *result == results[0]));
        let Tokens { input, cached_input, cache_write, cache_write_1h, output, reasoning } = results[0]?;
        Some([input, cached_input, cache_write, cache_write_1h, output, reasoning])
    }

    #[test]
    fn a_later_figure_replaces_an_earlier_one_and_a_cut_stream_keeps_what_it_said() {
        let start = r#"event: message_start
data: {"message":{"usage":{"input_tokens":10,"cache_read_input_tokens":20,"cache_creation_input_tokens":7,"cache_creation":{"ephemeral_1h_input_tokens":3},"output_tokens":1}}}

data: {"delta":{"text":"cut sho"#;
        assert_eq!(read(Api::Anthropic, start), Some([10, 20, 4, 3, 1, 0]));
        let end = r#"data: {"usage": {"input_tokens":12,"cache_read_input_tokens":null,"output_tokens":50}}"#;
        assert_eq!(read(Api::Anthropic, &format!("{start}\r\n\r\n{end}")), Some([12, 20, 4, 3, 50, 0]));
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
        for (api, reply) in [(Api::OpenAi, responses), (Api::OpenAi, chat), (Api::Gemini, gemini)] {
            assert_eq!(read(api, reply), Some([60, 40, 0, 0, 20, 5]), "{reply}");
        }
    }

    #[test]
    fn garbage_reports_nothing() {
        for reply in ["<html>}}} {{{ \"", r#"{"usage":{"input_tokens":"many"}}"#, r#"{"usage":{]}}"#] {
            assert_eq!(read(Api::OpenAi, reply), None, "{reply}");
        }
    }
}
