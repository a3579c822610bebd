//! A passkey's signature, as a browser sends it.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::gate::passkey::Assertion;

/// The fields of WebAuthn's response, in base64url.
#[derive(Deserialize, JsonSchema)]
pub struct EncodedAssertion {
    authenticator_data: String,
    client_data: String,
    signature: String,
}

impl EncodedAssertion {
    pub fn decode(&self) -> Result<Assertion> {
        self.try_decode()
            .context("this is not what a P-256 passkey returns")
    }

    fn try_decode(&self) -> Option<Assertion> {
        let decode = |field: &str| BASE64_URL_SAFE_NO_PAD.decode(field).ok();
        Assertion::new(
            &decode(&self.authenticator_data)?,
            decode(&self.client_data)?,
            &decode(&self.signature)?,
        )
    }
}
