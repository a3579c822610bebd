//! Tells a slip of the pen from a key that is for another tool.

use crate::base::text;

/// The keys whose loss changes what an agent gets.
const KEYS_WITH_EFFECT: &str = "image build dockerFile context dockerComposeFile service \
    runServices features overrideFeatureInstallOrder onCreateCommand updateContentCommand \
    postCreateCommand postStartCommand containerEnv remoteEnv containerUser remoteUser \
    workspaceFolder workspaceMount";

const KEYS_OF_BUILD: &str = "dockerfile context target args";

/// What was probably meant by a key that is not read, such as `build.traget`.
pub fn meant_key(key: &str) -> Option<&'static str> {
    let (known, name) = match key.rsplit_once('.') {
        None => (KEYS_WITH_EFFECT, key),
        Some(("build", name)) => (KEYS_OF_BUILD, name),
        Some(("customizations.agentlab", name)) => ("ignore", name),
        Some(_) => return None,
    };
    // A key such as `_features` or `//features` has been turned off on purpose.
    if !name.starts_with(char::is_alphabetic) {
        return None;
    }
    text::slip_for(name, known.split(' ')).filter(|meant| *meant != name)
}
