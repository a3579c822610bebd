// Makes passkeys and signs with them, through WebAuthn. The API takes their bytes in base64url.

/** ECDSA with P-256 and SHA-256, the only algorithm that the server takes. */
const ES256 = -7;

/**
 * Returns the assertion that the API expects.
 * @param {unknown} challenge In base64url.
 * @param {string[]} ids The passkeys that may sign. With none, the device offers any that it has.
 */
export async function signChallenge(challenge, ids = []) {
  /** @type {PublicKeyCredentialRequestOptions} */
  const publicKey = {
    challenge: fromBase64Url(String(challenge)),
    allowCredentials: ids.map((id) => ({ type: "public-key", id: fromBase64Url(id) })),
    userVerification: "required",
  };
  const credential = await askBrowser((credentials) => credentials.get({ publicKey }));
  const response = /** @type {AuthenticatorAssertionResponse} */ (credential.response);
  return {
    authenticator_data: toBase64Url(response.authenticatorData),
    client_data: toBase64Url(response.clientDataJSON),
    signature: toBase64Url(response.signature),
  };
}

/**
 * Returns the fields that add the new passkey to an account.
 * @param {string} name What the device lists it as.
 */
export async function createPasskey(name) {
  // The id is new each time, or the device would replace a passkey that is enrolled.
  const id = crypto.getRandomValues(new Uint8Array(16));
  const credential = await askBrowser((credentials) =>
    credentials.create({
      publicKey: {
        challenge: id,
        rp: { name: "agentlab" },
        user: { id, name, displayName: name },
        pubKeyCredParams: [{ type: "public-key", alg: ES256 }],
        authenticatorSelection: { residentKey: "required", userVerification: "required" },
      },
    }),
  );
  const response = /** @type {AuthenticatorAttestationResponse} */ (credential.response);
  // In some password managers `getPublicKey` is missing, throws, or returns nothing or text, so it comes second.
  const publicKey = (await keyInAttestation(response.attestationObject, credential.rawId)) ?? response.getPublicKey?.();
  return { id: credential.id, public_key: publicKey ? toBase64Url(publicKey) : "", device: navigator.platform };
}

/**
 * Returns the new key as SubjectPublicKeyInfo, or null if it is not found.
 *
 * In an attestation the key follows the credential's id, in canonical CBOR, so every ES256 key has the same layout.
 * @param {ArrayBuffer} attestation
 * @param {ArrayBuffer} credentialId
 */
async function keyInAttestation(attestation, credentialId) {
  const layout = new RegExp(`${toHex(credentialId)}a5010203262001215820(.{64})225820(.{64})`);
  const [, x, y] = layout.exec(toHex(attestation)) ?? [];
  if (!x || !y) {
    return null;
  }
  const point = Uint8Array.from(`04${x}${y}`.match(/../g) ?? [], (byte) => Number.parseInt(byte, 16));
  const key = await crypto.subtle.importKey("raw", point, { name: "ECDSA", namedCurve: "P-256" }, true, ["verify"]);
  return crypto.subtle.exportKey("spki", key);
}

/** @param {ArrayBuffer} bytes */
function toHex(bytes) {
  return Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {(credentials: CredentialsContainer) => Promise<Credential | null>} ask */
async function askBrowser(ask) {
  if (!navigator.credentials) {
    throw new Error("a browser offers passkeys only over HTTPS, or at localhost");
  }
  try {
    return /** @type {PublicKeyCredential} */ (await ask(navigator.credentials));
  } catch (error) {
    if (error instanceof Error && error.name === "NotAllowedError") {
      throw new Error("no passkey was used, so nothing was signed");
    }
    throw error;
  }
}

/** @param {ArrayBuffer} bytes */
function toBase64Url(bytes) {
  const base64 = btoa(String.fromCharCode(...new Uint8Array(bytes)));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/** @param {string} text */
function fromBase64Url(text) {
  const base64 = text.replaceAll("-", "+").replaceAll("_", "/");
  return Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
}
