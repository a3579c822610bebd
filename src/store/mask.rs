//! The secret values that this machine knows, in each form in which a server or a program might repeat one.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};

use crate::pipe::redact::Redactor;

/// Anything shorter is a placeholder or an ordinary word, and masking it would mangle text.
pub const SHORTEST: usize = 8;

/// Pairs of a secret's name and one form of its value.
#[derive(Clone, Default)]
pub struct Mask(Arc<Vec<(String, String)>>);

impl Mask {
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secrets = secrets
            .into_iter()
            .map(|(name, value)| (name, value.trim()))
            .filter(|(_, value)| value.len() >= SHORTEST);
        Self(Arc::new(
            secrets
                .flat_map(|(name, value)| forms(value).into_iter().map(|form| (name.into(), form)))
                .collect(),
        ))
    }

    /// For the replies of the one server that it is sent to, where even a short one must be hidden.
    pub fn of_credential(secret: &str, username: Option<&str>) -> Self {
        let basic =
            username.map(|username| BASE64_STANDARD_NO_PAD.encode(format!("{username}:{}", secret.trim())));
        let forms = forms(secret.trim()).into_iter().chain(basic).filter(|form| !form.is_empty());
        Self(Arc::new(forms.map(|form| (String::new(), form)).collect()))
    }

    /// For a stream.
    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.0.iter().map(|(_, form)| form.as_str()))
    }

    pub fn apply(&self, text: &str) -> String {
        if self.0.is_empty() {
            return text.into();
        }
        let mut redactor = self.redactor();
        String::from_utf8_lossy(&[redactor.push(text.as_bytes()), redactor.finish()].concat()).into_owned()
    }

    /// The names of those that are in `bytes`.
    pub fn found_in(&self, bytes: &[u8]) -> Vec<&str> {
        let text = String::from_utf8_lossy(bytes);
        let is_there = |form: &str| {
            // No escaping changes this part, and looking for it is quick.
            let plain = form
                .split(|character: char| !character.is_ascii_alphanumeric())
                .max_by_key(|part| part.len());
            let mut redactor = Redactor::whole([form]);
            text.contains(plain.unwrap_or_default())
                && [redactor.push(bytes), redactor.finish()].concat() != bytes
        };
        let mut names: Vec<&str> =
            self.0.iter().filter(|(_, form)| is_there(form)).map(|(name, _)| name.as_str()).collect();
        names.dedup();
        names
    }
}

fn forms(value: &str) -> Vec<String> {
    // The redactor knows the other escapes.
    let escape = |character: char| match character {
        '\n' => "\\n".into(),
        _ if character.is_ascii() => character.to_string(),
        _ => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    let mut forms = vec![value.into(), value.chars().map(escape).collect(), value.replace(' ', "+")];
    // Within a longer text, its base64 depends on where it starts. The whole groups of three do not.
    for skipped in 0..3 {
        let rest = value.as_bytes().get(skipped..).unwrap_or_default();
        let whole = &rest[..rest.len() / 3 * 3];
        forms.extend([BASE64_STANDARD_NO_PAD.encode(whole), BASE64_URL_SAFE_NO_PAD.encode(whole)]);
    }
    forms.sort();
    forms.dedup();
    forms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_when_it_is_escaped_or_encoded() {
        let mask = Mask::new([("KEY", "made/up+\"secret\""), ("SHORT", "yes")]);
        let mut echoes = vec![r#"made\/up+\"secret\""#.to_owned(), "made%2Fup%2B%22secret%22".into()];
        echoes
            .extend([r#"made/up\u002B\u0022secret\u0022"#, r#"made/up%2b\\\"secret\\\""#].map(String::from));
        echoes.extend(
            ["", "a", "me"].map(|user| BASE64_STANDARD_NO_PAD.encode(format!("{user}:made/up+\"secret\"!"))),
        );
        for echo in echoes {
            assert_eq!(mask.found_in(echo.as_bytes()), ["KEY"], "{echo}");
            assert!(mask.apply(&echo).contains("[redacted]"));
        }
        assert_eq!(mask.apply("yes, made up"), "yes, made up");
    }
}
