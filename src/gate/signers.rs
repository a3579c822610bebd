//! `allowed_signers`, in ssh-keygen's format.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, HashAlg, PublicKey};

use super::passkey;
use super::signature::{BadSignature, NAMESPACE, Signature};
use crate::model::console::Origin;
use crate::model::values::glob;
use crate::model::{Fault, decode};

const MIN_RSA_BITS: u32 = 2048;

#[derive(Debug, Default)]
pub struct Signers {
    pub usable: Vec<Signer>,
    /// As in ssh-keygen, a line that cannot be used does not spoil the others.
    pub unusable: Vec<Fault>,
}

#[derive(Debug, Clone)]
pub struct Signer {
    pub principal: String,
    pub key: PublicKey,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
}

impl Signers {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let mut signers = Self::default();
        for (line, number) in decode(bytes)?.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            match Signer::parse(line) {
                Ok(signer) => signers.usable.push(signer),
                Err(cause) => signers.unusable.push(Fault::new(number, cause)),
            }
        }
        Ok(signers)
    }

    /// Returns who made this signature. As in git, a key's dates are held against the commit's own.
    pub(super) fn verify(
        &self,
        signature: &Signature,
        at: Timestamp,
        console: Option<&Origin>,
    ) -> Result<&Signer, BadSignature> {
        let key = signature.key().ok_or(BadSignature::NotSsh)?;
        let signer = self.find(key, at)?;
        signature.verify(&signer.key, console)?;
        Ok(signer)
    }

    fn find(&self, key: &KeyData, at: Timestamp) -> Result<&Signer, BadSignature> {
        let can_sign = |signer: &&Signer| signer.key.key_data() == key && signer.is_valid_at(at);
        if let Some(signer) = self.usable.iter().find(can_sign) {
            return Ok(signer);
        }
        let is_listed = self.lists_key_data(key);
        let key = fingerprint(&key.clone().into());
        if is_listed {
            Err(BadSignature::KeyNotValid { key, at })
        } else {
            Err(BadSignature::UnlistedKey { key })
        }
    }

    /// Those that a browser could use on this host.
    pub fn passkeys<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Signer> {
        self.usable
            .iter()
            .filter(move |signer| passkey::relying_party(&signer.key) == Some(host))
    }

    pub fn lists(&self, key: &PublicKey) -> bool {
        self.lists_key_data(key.key_data())
    }

    /// Whether the key that a signature claims is listed. The signature is not checked.
    pub(super) fn lists_key_of(&self, signature: &Signature) -> bool {
        signature.key().is_some_and(|key| self.lists_key_data(key))
    }

    fn lists_key_data(&self, key: &KeyData) -> bool {
        self.usable
            .iter()
            .any(|signer| signer.key.key_data() == key)
    }
}

impl Signer {
    pub fn is_valid_at(&self, at: Timestamp) -> bool {
        self.valid_after.is_none_or(|first| at >= first)
            && self.valid_before.is_none_or(|last| at <= last)
    }

    /// A line is a name, options if there are any, a key's type and text, and a comment.
    fn parse(line: &str) -> Result<Self, String> {
        let fields = split_unquoted(line, char::is_whitespace);
        if key_at(&fields, 0).is_some() {
            return Err(
                "the line starts with the key; put the signer's email in front of it".into(),
            );
        }
        let (options, key) = if let Some(key) = key_at(&fields, 1) {
            ("", key)
        } else if let Some(key) = key_at(&fields, 2) {
            (fields[1], key)
        } else {
            return Err(
                "there is no public key here; write an email, then the contents of the key's \
                 .pub file"
                    .into(),
            );
        };
        if !is_strong_enough(&key) {
            return Err(format!(
                "this {} key cannot approve; use ed25519, ECDSA, or RSA of {MIN_RSA_BITS} bits or \
                 more",
                key.algorithm()
            ));
        }
        let mut signer = Self {
            principal: fields[0].trim_matches('"').into(),
            key,
            valid_after: None,
            valid_before: None,
        };
        for option in split_unquoted(options, |character| character == ',') {
            signer.apply_option(option)?;
        }
        Ok(signer)
    }

    fn apply_option(&mut self, option: &str) -> Result<(), String> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_lowercase().as_str() {
            "namespaces" if covers_git(value) => {}
            "namespaces" => return Err("the key's `namespaces` leave out git".into()),
            "valid-after" => self.valid_after = Some(parse_time(value)?),
            "valid-before" => self.valid_before = Some(parse_time(value)?),
            "cert-authority" => {
                return Err("certificate authorities are not supported; list each key".into());
            }
            _ => {
                return Err(format!(
                    "`{name}` is not an option; if it is part of a name, put the name in quotes"
                ));
            }
        }
        Ok(())
    }
}

pub fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

/// The key whose type is the field at `index`, and whose text is the next.
fn key_at(fields: &[&str], index: usize) -> Option<PublicKey> {
    let text = fields.get(index..index + 2)?.join(" ");
    PublicKey::from_openssh(&text).ok()
}

fn is_strong_enough(key: &PublicKey) -> bool {
    match key.algorithm() {
        Algorithm::Ed25519
        | Algorithm::Ecdsa { .. }
        | Algorithm::SkEd25519
        | Algorithm::SkEcdsaSha2NistP256 => true,
        Algorithm::Rsa { .. } => {
            let rsa = key.key_data().rsa();
            rsa.is_some_and(|key| key.key_size() >= MIN_RSA_BITS)
        }
        _ => false,
    }
}

fn split_unquoted(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let fields = text.split(move |character| {
        if character == '"' {
            is_quoted = !is_quoted;
        }
        !is_quoted && is_separator(character)
    });
    fields.filter(|field| !field.is_empty()).collect()
}

/// Whether a list of patterns, in which `!` excludes, covers git's namespace.
fn covers_git(list: &str) -> bool {
    let matches = |pattern: &str| glob(pattern, false).is_ok_and(|glob| glob.is_match(NAMESPACE));
    let mut exclusions = list.split(',').filter_map(|item| item.strip_prefix('!'));
    list.split(',').any(matches) && !exclusions.any(matches)
}

/// Parses `YYYYMMDD[HHMM[SS]][Z]`. It is always UTC, or two machines could disagree about one
/// history.
fn parse_time(text: &str) -> Result<Timestamp, String> {
    let digits = text.trim_end_matches(['Z', 'z']);
    if [8, 12, 14].contains(&digits.len())
        && let Ok(time) = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}"))
        && let Ok(time) = time.to_zoned_datetime(TimeZone::UTC)
    {
        return Ok(time.timestamp());
    }
    Err(format!(
        "`{text}` is not a date; write 20270131 or 202701310900"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::properties::damaged;

    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBERERERERERERERERERERERERERERERERERERERERER";

    #[test]
    fn a_line_that_cannot_be_used_is_named_and_spoils_no_other() {
        let text = format!(
            "\u{feff}# ours\r\n\"A B\"\t{KEY} a comment\r\n{KEY}\r\n\
             c namespaces=\"file\" {KEY}\r\n\
             d namespaces=\"file,g*\",valid-before=\"20270131\" {KEY}\r\n\
             e cert-authority {KEY}\r\nf nonsense\r\n"
        );
        let signers = Signers::parse(text.as_bytes()).unwrap();
        let names = signers.usable.iter().map(|signer| &*signer.principal);
        assert_eq!(names.collect::<Vec<_>>(), ["A B", "d"]);
        let unusable_lines = signers.unusable.iter().map(|fault| fault.line);
        assert_eq!(unusable_lines.collect::<Vec<_>>(), [3, 4, 6, 7]);
        let is_valid_at = |time: &str| signers.usable[1].is_valid_at(time.parse().unwrap());
        assert!(is_valid_at("2027-01-31T00:00:00Z"));
        assert!(!is_valid_at("2027-01-31T00:00:01Z"));
    }

    const SAMPLE: &str = "a@b valid-after=\"20270131\",namespaces=\"g*\" ssh-ed25519 \
        AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl\n";

    proptest::proptest! {
        #[test]
        fn a_damaged_file_is_read_or_refused(bytes in damaged(&[SAMPLE])) {
            let measured = allocation_counter::measure(|| {
                let _ = Signers::parse(&bytes);
            });
            proptest::prop_assert!(measured.bytes_max < 8 << 20);
        }
    }
}
