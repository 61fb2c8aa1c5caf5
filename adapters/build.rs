//! Lists the built-in profiles. Every turn needs each one's `command` and `[setup]`, so those are
//! taken out here, and a turn parses only the profile that it uses. Parsing all would add 11% to a start.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    let out = Path::new(&env::var("OUT_DIR")?).to_owned();
    let mut files = fs::read_dir("profiles")?
        .map(|file| file?.path().canonicalize())
        .collect::<Result<Vec<_>, _>>()?;
    files.retain(|file| file.extension() == Some("toml".as_ref()));
    files.sort();
    let mut list = String::new();
    for file in files {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let profile: serde_json::Value = toml::from_str(&fs::read_to_string(&file)?)?;
        let command = profile["command"].as_str().unwrap_or(&name);
        let setup = profile["setup"].to_string();
        writeln!(
            list,
            "BuiltIn {{ name: {name:?}, text: include_str!({file:?}), command: {command:?}, setup: {setup:?} }},"
        )?;
    }
    Ok(fs::write(out.join("built_in.rs"), format!("&[{list}]"))?)
}
