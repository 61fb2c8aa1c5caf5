//! Lists the built-in profiles. Every turn needs each one's `command` and `[setup]`, so those are
//! taken out here, and a turn parses only the profile that it uses. The list of a project's special
//! files becomes JSON, which is quicker to parse.

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    println!("cargo::rerun-if-changed=project-files.toml");
    let out = Path::new(&env::var("OUT_DIR")?).to_owned();
    let special: serde_json::Value = toml::from_str(&fs::read_to_string("project-files.toml")?)?;
    fs::write(out.join("project-files.json"), special.to_string())?;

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
