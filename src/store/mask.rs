//! The one redaction that text passes on its way out. It hides the values that this machine knows,
//! and keys and tokens that are recognized by their format.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::protocol::redact::find::{Finder, Kind, Next};
use crate::protocol::redact::{MASK, Redactor};

/// Anything shorter is a placeholder or an ordinary word, and masking it would mangle text.
pub const MIN_SECRET_LENGTH: usize = 8;

/// A shorter prefix of a secret gives nothing away, and may be the start of any word.
const MIN_PREFIX_LENGTH: usize = 10;

/// The mask for the daemon's own log, whose lines are written where no config is at hand. The
/// daemon keeps it current.
pub static DAEMON_LOG: LazyLock<Mutex<Mask>> = LazyLock::new(Mutex::default);

/// Hides secrets in text. The default one knows the formats, and no value.
#[derive(Clone, Default)]
pub struct Mask(Arc<Known>);

/// The finders are built on first use, since many masks are never applied.
#[derive(Default)]
struct Known {
    names: Vec<String>,
    values: Vec<String>,
    values_finder: OnceLock<Arc<Finder>>,
    /// Finds the known formats too.
    full_finder: OnceLock<Arc<Finder>>,
}

/// A secret that is a policy finding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Leak {
    /// Such as "the value of DEPLOY_KEY".
    pub description: String,
    /// Tells two keys of one format apart.
    text: Vec<u8>,
}

impl Leak {
    /// Finds the keys and tokens that are recognized by their format alone.
    pub fn keys_in(bytes: &[u8]) -> BTreeSet<Self> {
        static FORMATS: LazyLock<Finder> = LazyLock::new(|| Finder::of_values([]).with_findings());
        let mut leaks = BTreeSet::new();
        for secret in FORMATS.all(bytes) {
            if let Kind::Format(format) = secret.kind {
                let description = format!("what looks like {}", format.name);
                leaks.insert(Self {
                    description,
                    text: bytes[secret.range].to_vec(),
                });
            }
        }
        leaks
    }
}

impl Mask {
    /// Makes a mask from pairs of a name and a value.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut names = Vec::new();
        let mut values = Vec::new();
        for (name, value) in secrets {
            if value.trim().len() >= MIN_SECRET_LENGTH {
                names.push(name.to_owned());
                values.push(value.to_owned());
            }
        }
        Self(Arc::new(Known {
            names,
            values,
            ..Known::default()
        }))
    }

    /// Makes a mask for the replies of the one server that a credential is sent to. There even a
    /// short credential must be hidden.
    pub fn of_credential(secret: &str, username: Option<&str>) -> Self {
        let mut values = vec![secret.to_owned()];
        if let Some(username) = username {
            values.push(BASE64_STANDARD_NO_PAD.encode(format!("{username}:{}", secret.trim())));
        }
        Self(Arc::new(Known {
            names: vec![String::new(); values.len()],
            values,
            ..Known::default()
        }))
    }

    /// Becomes `current`, and returns a clone. The finders are kept if no value has changed.
    pub fn update(&mut self, current: Self) -> Self {
        if self.0.values != current.0.values {
            *self = current;
        }
        self.clone()
    }

    /// Redacts text. That includes the start of a secret that was cut off with an ellipsis.
    pub fn apply(&self, text: &str) -> String {
        let finder = self.full_finder();
        let clean = redact(finder, text);
        if !clean.contains('…') {
            return clean;
        }
        let mut pieces: Vec<String> = clean.split('…').map(String::from).collect();
        let last = pieces.len() - 1;
        for piece in &mut pieces[..last] {
            if let Next::Undecided(start) = finder.next(piece.as_bytes(), 0, true)
                && piece.len() - start >= MIN_PREFIX_LENGTH
            {
                piece.replace_range(piece.floor_char_boundary(start).., MASK);
            }
        }
        pieces.join("…")
    }

    /// As [`Self::apply`], for what a program prints.
    pub fn output_redactor(&self) -> Redactor {
        Redactor::with(self.full_finder().clone())
    }

    /// Redacts each key and string by itself, so that the value keeps its shape.
    pub fn apply_to_json(&self, value: Value) -> Value {
        map_strings(value, &|text| self.apply(text))
    }

    /// Redacts all the text in a record, so that a field which is added later cannot be forgotten.
    ///
    /// A secret may happen to equal one of the record's own keywords, such as "finished". That
    /// keyword stays.
    pub fn apply_to_record<T: Serialize + DeserializeOwned>(
        &self,
        record: &T,
    ) -> serde_json::Result<T> {
        let mut json = serde_json::to_value(record)?;
        // These are JSON pointers to the parts that are yet to be redacted.
        let mut pointers = vec![String::new()];
        while let Some(pointer) = pointers.pop() {
            match json.pointer(&pointer).cloned().unwrap_or_default() {
                Value::String(text) => {
                    let clean = self.apply(&text);
                    if clean != text {
                        replace_if_valid::<T>(&mut json, &pointer, clean.into());
                    }
                }
                Value::Array(items) => {
                    pointers.extend((0..items.len()).map(|index| format!("{pointer}/{index}")));
                }
                Value::Object(fields) => {
                    let renamed: Value = fields
                        .iter()
                        .map(|(key, value)| (self.apply(key), value.clone()))
                        .collect();
                    if renamed.as_object() != Some(&fields) {
                        replace_if_valid::<T>(&mut json, &pointer, renamed);
                    }
                    pointers.extend(pointers_to_fields(&json, &pointer));
                }
                _ => {}
            }
        }
        serde_json::from_value(json)
    }

    /// Redacts a reply on its way in to an agent. Only known values are hidden, because a model may
    /// well write a sample key.
    pub fn apply_to_reply(&self, reply: Value) -> Value {
        map_strings(reply, &|text| redact(self.values_finder(), text))
    }

    /// As [`Self::apply_to_reply`], for a stream.
    pub fn redactor(&self) -> Redactor {
        Redactor::with(self.values_finder().clone())
    }

    /// The names of the known values that are in `bytes`.
    pub fn found_in(&self, bytes: &[u8]) -> Vec<&str> {
        if self.0.values.is_empty() {
            return Vec::new();
        }
        let mut found = BTreeSet::new();
        for secret in self.values_finder().all(bytes) {
            let Kind::Value(index) = secret.kind else {
                continue;
            };
            // Two names may have one value.
            for (name, value) in self.0.names.iter().zip(&self.0.values) {
                if value.trim() == self.0.values[index].trim() {
                    found.insert(name.as_str());
                }
            }
        }
        found.into_iter().collect()
    }

    pub fn leaks_in(&self, bytes: &[u8]) -> BTreeSet<Leak> {
        let mut leaks = Leak::keys_in(bytes);
        leaks.extend(self.known_values_in(bytes));
        leaks
    }

    pub fn known_values_in(&self, bytes: &[u8]) -> BTreeSet<Leak> {
        let leak = |name| Leak {
            description: format!("the value of {name}"),
            text: Vec::new(),
        };
        self.found_in(bytes).into_iter().map(leak).collect()
    }

    fn values_finder(&self) -> &Arc<Finder> {
        self.0
            .values_finder
            .get_or_init(|| Arc::new(self.0.finder()))
    }

    fn full_finder(&self) -> &Arc<Finder> {
        self.0
            .full_finder
            .get_or_init(|| Arc::new(self.0.finder().with_formats()))
    }
}

impl Known {
    fn finder(&self) -> Finder {
        Finder::of_values(self.values.iter().map(String::as_str))
    }
}

fn redact(finder: &Arc<Finder>, text: &str) -> String {
    let mut redactor = Redactor::with(finder.clone());
    let mut clean = redactor.push(text.as_bytes());
    clean.extend(redactor.finish());
    String::from_utf8_lossy(&clean).into_owned()
}

fn pointers_to_fields(json: &Value, object: &str) -> Vec<String> {
    let Some(Value::Object(fields)) = json.pointer(object) else {
        return Vec::new();
    };
    let escape = |key: &str| key.replace('~', "~0").replace('/', "~1");
    fields
        .keys()
        .map(|key| format!("{object}/{}", escape(key)))
        .collect()
}

/// Replaces a part of a record's JSON, unless the result would not be a `T`, or would lose a field.
fn replace_if_valid<T: Serialize + DeserializeOwned>(json: &mut Value, pointer: &str, part: Value) {
    let has_fields = part.is_object();
    let mut trial = json.clone();
    if let Some(old) = trial.pointer_mut(pointer) {
        *old = part;
    }
    let Ok(read_back) = T::deserialize(&trial).and_then(serde_json::to_value) else {
        return;
    };
    if !has_fields || read_back.pointer(pointer) == trial.pointer(pointer) {
        *json = trial;
    }
}

fn map_strings(value: Value, change: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(&text).into(),
        Value::Array(items) => items
            .into_iter()
            .map(|item| map_strings(item, change))
            .collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (change(&key), map_strings(value, change)))
            .collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::records::{End, Outcome};

    #[test]
    fn a_secret_is_known_when_it_is_escaped_or_encoded() {
        let mask = Mask::new([("KEY", "made/up+\"secret\""), ("SHORT", "yes")]);
        let mut echoes = vec![
            r#"made\/up+\"secret\""#.to_owned(),
            "made%2Fup%2B%22secret%22".to_owned(),
            r#"made/up\u002B\u0022secret\u0022"#.to_owned(),
            r#"made/up%2b\\\"secret\\\""#.to_owned(),
        ];
        // Each length of user name aligns the secret differently in base64.
        for user in ["", "a", "me"] {
            echoes.push(BASE64_STANDARD_NO_PAD.encode(format!("{user}:made/up+\"secret\"!")));
        }
        for echo in echoes {
            assert_eq!(mask.found_in(echo.as_bytes()), ["KEY"], "{echo}");
            assert!(mask.apply(&echo).contains("[redacted]"));
        }
        assert_eq!(mask.apply("yes, made up"), "yes, made up");
    }

    #[test]
    fn a_secret_that_was_cut_short_first_is_still_masked() {
        let mask = Mask::new([("KEY", "made-up-value-of-some-length")]);
        for secret in [
            format!("ghp_{}", "a1".repeat(20)),
            "made-up-value-of-some-length".into(),
        ] {
            let shortened = crate::base::text::short(&format!("denied {secret}"), 30);
            assert_eq!(
                mask.apply(&format!("{shortened} and so on…")),
                "denied [redacted]… and so on…"
            );
        }
    }

    #[test]
    fn a_reply_to_an_agent_keeps_a_sample_key() {
        let sample = format!("ghp_{}", "a1".repeat(20));
        let mask = Mask::new([("KEY", "made-up-value")]);
        let reply = mask.apply_to_reply(format!("{sample} made-up-value").into());
        assert_eq!(reply, format!("{sample} [redacted]"));
        assert_eq!(mask.apply(&sample), "[redacted]");
    }

    #[test]
    fn a_record_loses_its_secrets_and_keeps_its_own_words() {
        let mask = Mask::new([("A", "finished"), ("B", "question"), ("C", "made/up~value")]);
        let end = End {
            question: Some("Is it finished?".into()),
            usage: [("made/up~value".into(), Default::default())].into(),
            kept: vec!["made/up~value".into()],
            ..End::new(Outcome::Finished, "made/up~value")
        };
        let expected = End {
            question: Some("Is it [redacted]?".into()),
            usage: [("[redacted]".into(), Default::default())].into(),
            kept: vec!["[redacted]".into()],
            ..End::new(Outcome::Finished, "[redacted]")
        };
        assert_eq!(mask.apply_to_record(&end).unwrap(), expected);
    }
}
