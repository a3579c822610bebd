//! An assertion as a commit holds it. OpenSSH's PROTOCOL.u2f and PROTOCOL.sshsig define the form.

use anyhow::{Result, ensure};
use p256::ecdsa::Signature;
use ssh_key::PublicKey;
use ssh_key::encoding::{self, Decode, Decoder, Encode, EncodePem, Mpint, pem};
use ssh_key::public::KeyData;

use super::{ALGORITHM, Assertion, HASH};
use crate::gate::signature::NAMESPACE;

const LABEL: &str = "SSH SIGNATURE";
/// The magic word and the version.
const PREAMBLE: &[u8; 10] = b"SSHSIG\0\0\0\x01";
/// A field that the format keeps for later use.
const RESERVED: &str = "";
/// The size of each of the two numbers of a P-256 signature.
const SCALAR_BYTES: usize = 32;

impl Assertion {
    pub fn armored(&self, key: &PublicKey) -> Result<String> {
        let mut blob = PREAMBLE.to_vec();
        key.to_bytes()?.as_slice().encode(&mut blob)?;
        for field in [NAMESPACE, RESERVED, HASH.as_str()] {
            field.as_bytes().encode(&mut blob)?;
        }
        self.to_bytes()?.as_slice().encode(&mut blob)?;
        Ok(Armor(blob).encode_pem_string(pem::LineEnding::LF)?)
    }

    fn to_bytes(&self) -> Result<Vec<u8>> {
        let (r, s) = self.signature.split_bytes();
        let mut scalars = Vec::new();
        Mpint::from_bytes(&r)?.encode(&mut scalars)?;
        Mpint::from_bytes(&s)?.encode(&mut scalars)?;

        let mut bytes = Vec::new();
        ALGORITHM.as_bytes().encode(&mut bytes)?;
        scalars.as_slice().encode(&mut bytes)?;
        bytes.push(self.flags);
        bytes.extend(self.counter.to_be_bytes());
        self.origin.as_bytes().encode(&mut bytes)?;
        self.client_data.as_slice().encode(&mut bytes)?;
        self.extensions.as_slice().encode(&mut bytes)?;
        Ok(bytes)
    }

    /// Also returns the key that it names. It fails on all but a passkey's signature of a commit.
    pub(in crate::gate) fn unarmored(armor: &[u8]) -> Result<(KeyData, Self)> {
        let mut reader = Decoder::from_pem(armor)?;
        ensure!(reader.pem_label() == LABEL);
        let mut preamble = [0; PREAMBLE.len()];
        reader.read(&mut preamble)?;
        ensure!(preamble == *PREAMBLE);
        let key = reader.read_prefixed(KeyData::decode)?;
        for expected in [NAMESPACE, RESERVED, HASH.as_str()] {
            ensure!(String::decode(&mut reader)? == expected);
        }
        let assertion = reader.read_prefixed(Self::decode)?;
        Ok(reader.finish((key, assertion))?)
    }

    fn decode(reader: &mut Decoder<impl encoding::Reader>) -> Result<Self> {
        ensure!(String::decode(reader)? == ALGORITHM);
        let mut scalars = [0; 2 * SCALAR_BYTES];
        reader.read_prefixed(|reader| {
            let (r, s) = scalars.split_at_mut(SCALAR_BYTES);
            reader.read_mpint_bytes(r)?;
            reader.read_mpint_bytes(s).map(drop)
        })?;
        Ok(Self {
            signature: Signature::from_slice(&scalars)?,
            flags: u8::decode(reader)?,
            counter: u32::decode(reader)?,
            origin: String::decode(reader)?,
            client_data: Vec::decode(reader)?,
            extensions: Vec::decode(reader)?,
        })
    }
}

struct Armor(Vec<u8>);

impl pem::PemLabel for Armor {
    const PEM_LABEL: &str = LABEL;
}

impl Encode for Armor {
    fn encoded_len(&self) -> encoding::Result<usize> {
        Ok(self.0.len())
    }

    fn encode(&self, writer: &mut impl encoding::Writer) -> encoding::Result<()> {
        writer.write(&self.0)
    }
}
