//! `allowed_signers`, in ssh-keygen's format.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, HashAlg, PublicKey};

use super::passkey;
use super::signature::{Form, NAMESPACE, Signature};
use crate::model::console::Origin;
use crate::model::values::glob;
use crate::model::{Fault, decode};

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
            if !line.is_empty() && !line.starts_with('#') {
                match Signer::parse(line) {
                    Ok(signer) => signers.usable.push(signer),
                    Err(cause) => signers.unusable.push(Fault::new(number, cause)),
                }
            }
        }
        Ok(signers)
    }

    /// Who made this signature. As in git, a key's dates are held against the commit's own.
    pub(super) fn verify(
        &self,
        signature: &Signature,
        at: Timestamp,
        console: Option<&Origin>,
    ) -> Result<&Signer, String> {
        let signer = self.find(
            signature
                .key()
                .ok_or("its signature is not an SSH signature")?,
            at,
        )?;
        if let Form::Passkey(passkey) = &signature.form {
            let challenge =
                passkey::challenge(&signature.signed).map_err(|error| error.to_string())?;
            return passkey
                .1
                .verify(&signer.key, &challenge, console)
                .map(|()| signer);
        }
        if passkey::relying_party(&signer.key).is_some() {
            return Err(
                "its key is a passkey, and its signature says nothing of where that was used"
                    .into(),
            );
        }
        signature
            .is_keygens()
            .then_some(signer)
            .ok_or_else(|| "its signature does not match it".into())
    }

    /// Does the slow part of [`Self::verify`] now, if these signers would get that far.
    pub(super) fn prepare(&self, signature: &Signature) {
        if self
            .usable
            .iter()
            .any(|signer| Some(signer.key.key_data()) == signature.key())
        {
            signature.is_keygens();
        }
    }

    fn find(&self, key: &KeyData, at: Timestamp) -> Result<&Signer, String> {
        let mut listed = self
            .usable
            .iter()
            .filter(|signer| signer.key.key_data() == key)
            .peekable();
        let key = || fingerprint(&key.clone().into());
        listed
            .peek()
            .ok_or_else(|| format!("it is signed by {}, which is not an allowed signer", key()))?;
        listed
            .find(|signer| signer.is_valid_at(at))
            .ok_or_else(|| format!("{} was not valid at {at}", key()))
    }

    /// Those that a browser could use on this host.
    pub fn passkeys<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Signer> {
        self.usable
            .iter()
            .filter(move |signer| passkey::relying_party(&signer.key) == Some(host))
    }

    pub fn lists(&self, key: &PublicKey) -> bool {
        self.usable
            .iter()
            .any(|signer| signer.key.key_data() == key.key_data())
    }
}

impl Signer {
    pub fn is_valid_at(&self, at: Timestamp) -> bool {
        self.valid_after.is_none_or(|first| at >= first)
            && self.valid_before.is_none_or(|last| at <= last)
    }

    fn parse(line: &str) -> Result<Self, String> {
        let fields = split_unquoted(line, char::is_whitespace);
        let key_at =
            |index: usize| PublicKey::from_openssh(&fields.get(index..index + 2)?.join(" ")).ok();
        if key_at(0).is_some() {
            return Err(
                "the line starts with the key; put the signer's email in front of it".into(),
            );
        }
        let (options, key) = (key_at(1).map(|key| ("", key)))
            .or_else(|| key_at(2).map(|key| (fields[1], key)))
            .ok_or("there is no public key here; write an email, then the contents of the key's .pub file")?;
        match key.algorithm() {
            Algorithm::Ed25519
            | Algorithm::Ecdsa { .. }
            | Algorithm::SkEd25519
            | Algorithm::SkEcdsaSha2NistP256 => {}
            Algorithm::Rsa { .. }
                if key
                    .key_data()
                    .rsa()
                    .is_some_and(|key| key.key_size() >= 2048) => {}
            other => {
                return Err(format!(
                    "this {other} key cannot approve; use ed25519, ECDSA, or RSA of 2048 bits or more"
                ));
            }
        }

        let mut signer = Self {
            principal: fields[0].trim_matches('"').into(),
            key,
            valid_after: None,
            valid_before: None,
        };
        for option in split_unquoted(options, |character| character == ',') {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = value.trim_matches('"');
            match name.to_lowercase().as_str() {
                "namespaces" if covers_git(value) => {}
                "namespaces" => return Err("the key's `namespaces` leave out git".into()),
                "valid-after" => signer.valid_after = Some(time(value)?),
                "valid-before" => signer.valid_before = Some(time(value)?),
                "cert-authority" => {
                    return Err("certificate authorities are not supported; list each key".into());
                }
                _ => {
                    return Err(format!(
                        "`{name}` is not an option; if it is part of a name, put the name in quotes"
                    ));
                }
            }
        }
        Ok(signer)
    }
}

pub fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

fn split_unquoted(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut quoted = false;
    let fields = text.split(move |character| {
        quoted ^= character == '"';
        !quoted && is_separator(character)
    });
    fields.filter(|field| !field.is_empty()).collect()
}

fn covers_git(patterns: &str) -> bool {
    let matches = |pattern: &str| glob(pattern, false).is_ok_and(|glob| glob.is_match(NAMESPACE));
    patterns.split(',').any(matches)
        && !patterns
            .split(',')
            .filter_map(|pattern| pattern.strip_prefix('!'))
            .any(matches)
}

/// `YYYYMMDD[HHMM[SS]][Z]`. Always UTC, or two machines could disagree about one history.
fn time(text: &str) -> Result<Timestamp, String> {
    let digits = text.trim_end_matches(['Z', 'z']);
    let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}"));
    let time = time
        .and_then(|time| time.to_zoned_datetime(TimeZone::UTC))
        .ok()
        .filter(|_| [8, 12, 14].contains(&digits.len()));
    time.map(|time| time.timestamp())
        .ok_or_else(|| format!("`{text}` is not a date; write 20270131 or 202701310900"))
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
            "\u{feff}# ours\r\n\"A B\"\t{KEY} a comment\r\n{KEY}\r\nc namespaces=\"file\" {KEY}\r\n\
             d namespaces=\"file,g*\",valid-before=\"20270131\" {KEY}\r\ne cert-authority {KEY}\r\nf nonsense\r\n"
        );
        let signers = Signers::parse(text.as_bytes()).unwrap();
        assert_eq!(
            signers
                .usable
                .iter()
                .map(|signer| &*signer.principal)
                .collect::<Vec<_>>(),
            ["A B", "d"]
        );
        assert_eq!(
            signers
                .unusable
                .iter()
                .map(|fault| fault.line)
                .collect::<Vec<_>>(),
            [3, 4, 6, 7]
        );
        let valid = |time: &str| signers.usable[1].is_valid_at(time.parse().unwrap());
        assert!(valid("2027-01-31T00:00:00Z") && !valid("2027-01-31T00:00:01Z"));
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
