//! Links `agentlab-guest` statically, so that it runs in any Linux image, whatever its libc.
//!
//! Cargo can set `crt-static` only for a whole build, and `cargo install` reads no settings from the
//! package. So this gives the guest's link step a folder in which each shared library that rustc asks
//! for is a linker script that names the static one.

use std::{env, fs, io};

const STAND_INS: [(&str, &str); 3] = [
    ("libc.so", "GROUP(-l:libc.a -l:libgcc.a -l:libgcc_eh.a)"),
    ("libgcc_s.so", "GROUP(-l:libgcc_eh.a -l:libgcc.a)"),
    ("libm.so", "GROUP(-l:libm.a)"),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") != "linux" || target("ENV") != "gnu" || target("FEATURE").contains("crt-static")
    {
        return Ok(());
    }
    let folder = env::var("OUT_DIR").map_err(io::Error::other)?;
    for (name, script) in STAND_INS {
        fs::write(format!("{folder}/{name}"), script)?;
    }
    println!("cargo::rustc-link-arg-bin=agentlab-guest=-L{folder}");
    println!("cargo::rustc-link-arg-bin=agentlab-guest=-static-pie");
    Ok(())
}
