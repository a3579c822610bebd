//! An ssh-agent that signs as a FIDO security key does, with a key held in software.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use ed25519_dalek::Signer;
use sha2::{Digest, Sha256};

const APPLICATION: &[u8] = b"ssh:";

// The message numbers of the ssh-agent protocol.
const FAILURE: u8 = 5;
const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;

#[derive(Clone, Copy, Debug)]
pub enum SecurityKey {
    Ed25519,
    Ecdsa,
}

impl SecurityKey {
    /// Answers on `socket`, and returns the public key as a `.pub` file has it.
    pub fn plug_in(self, socket: &Path) -> String {
        let listener = UnixListener::bind(socket).unwrap();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // It fails when the client hangs up.
                let _ = self.serve(client);
            }
        });
        ssh_key::PublicKey::from_bytes(&self.public())
            .unwrap()
            .to_openssh()
            .unwrap()
    }

    fn serve(self, mut client: UnixStream) -> std::io::Result<()> {
        loop {
            let request = read_string(&mut client)?;
            let reply = match request.split_first() {
                Some((&REQUEST_IDENTITIES, _)) => {
                    let count = 1u32.to_be_bytes();
                    let key_and_comment = strings([&self.public(), b""]);
                    [&[IDENTITIES_ANSWER][..], &count, &key_and_comment].concat()
                }
                Some((&SIGN_REQUEST, mut rest)) => {
                    let _key = read_string(&mut rest)?;
                    let data = read_string(&mut rest)?;
                    [&[SIGN_RESPONSE][..], &strings([&self.sign(&data)])].concat()
                }
                _ => vec![FAILURE],
            };
            client.write_all(&strings([&reply]))?;
        }
    }

    fn name(self) -> &'static [u8] {
        match self {
            Self::Ed25519 => b"sk-ssh-ed25519@openssh.com",
            Self::Ecdsa => b"sk-ecdsa-sha2-nistp256@openssh.com",
        }
    }

    fn public(self) -> Vec<u8> {
        match self {
            Self::Ed25519 => strings([
                self.name(),
                ed25519().verifying_key().as_bytes(),
                APPLICATION,
            ]),
            Self::Ecdsa => {
                let point = ecdsa().verifying_key().to_sec1_point(false);
                strings([self.name(), b"nistp256", point.as_bytes(), APPLICATION])
            }
        }
    }

    fn sign(self, data: &[u8]) -> Vec<u8> {
        // The flag that says it was touched, then its counter.
        let trailer = [1, 0, 0, 0, 7];
        let signed = [
            &Sha256::digest(APPLICATION)[..],
            &trailer,
            &Sha256::digest(data),
        ]
        .concat();
        let signature = match self {
            Self::Ed25519 => ed25519().sign(&signed).to_bytes().to_vec(),
            Self::Ecdsa => {
                let signature: p256::ecdsa::Signature = ecdsa().sign(&signed);
                let (r, s) = signature.split_bytes();
                strings([&integer(&r), &integer(&s)])
            }
        };
        [&strings([self.name(), &signature])[..], &trailer].concat()
    }
}

fn ed25519() -> ed25519_dalek::SigningKey {
    ed25519_dalek::SigningKey::from_bytes(&[7; 32])
}

fn ecdsa() -> p256::ecdsa::SigningKey {
    p256::ecdsa::SigningKey::from_slice(&[7; 32]).unwrap()
}

/// Encodes a big-endian number as SSH does: signed, and as short as it can be.
fn integer(bytes: &[u8]) -> Vec<u8> {
    let leading_zeros = bytes.iter().take_while(|byte| **byte == 0).count();
    let mut encoded = bytes[leading_zeros..].to_vec();
    if encoded[0] >= 0x80 {
        encoded.insert(0, 0);
    }
    encoded
}

/// Encodes each part as an SSH string: its length, then its bytes.
fn strings<const N: usize>(parts: [&[u8]; N]) -> Vec<u8> {
    parts
        .iter()
        .flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat())
        .collect()
}

fn read_string(from: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}
