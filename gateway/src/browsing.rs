//! Finds what would make a vendor's servers fetch from the web, past the seat's list of hosts.
//!
//! Servers differ over repeated keys and their spelling, so every member is looked at, by its name in
//! lower case and with no underscores.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 24;
/// Members that turn a search, a fetch or a remote tool on.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "mcpservers", "serverurl", "connectorid", "networkpolicy", "websearchoptions", "searchparameters",
    "plugins", "googlesearch", "googlesearchretrieval", "enterprisewebsearch", "googlemaps",
    "urlcontext", "retrieval",
];
/// Parts of the types of tools that do.
const TOOLS: &[&str] = &["websearch", "webfetch", "xsearch", "mcp"];
/// Members that hold a file's address, or an object whose `url` does.
const FILES: &[&str] = &["imageurl", "fileurl", "fileuri", "filedata", "videourl", "audiourl"];
/// Members that a vendor only passes between the model and the CLI.
#[rustfmt::skip]
const OPAQUE: &[&str] = &[
    "inputschema", "inputexamples", "parameters", "parametersjsonschema", "responseschema",
    "responsejsonschema", "outputschema", "schema", "args", "arguments", "response", "metadata",
];

/// What in a request's body asks for browsing, or keeps that from being known.
pub fn find(body: &[u8]) -> Option<String> {
    let found = serde_json::from_slice(body).and_then(|whole| search("", whole, 0));
    found.unwrap_or_else(|_| Some("a body that is not JSON".into())).filter(|_| !body.is_empty())
}

fn plain(name: &str) -> String {
    name.chars()
        .filter(|c| *c != '_')
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// `value` is the member `name`, or an item of that list.
fn search(name: &str, value: &RawValue, depth: usize) -> serde_json::Result<Option<String>> {
    let first = |found: serde_json::Result<Option<String>>| found.transpose();
    match value.get().as_bytes()[0] {
        b'[' | b'{' if depth == MAX_DEPTH => Ok(Some("a body that is nested too deeply".into())),
        b'[' => {
            let mut items = serde_json::from_str::<Vec<_>>(value.get())?.into_iter();
            items.find_map(|item| first(examine(name, name, item, depth))).transpose()
        }
        b'{' => {
            let mut members = value.deserialize_map(Members)?.into_iter();
            members.find_map(|(member, it)| first(examine(name, &member, it, depth))).transpose()
        }
        _ => Ok(None),
    }
}

/// `value` is the `member` of the object `name`.
fn examine(
    name: &str,
    member: &str,
    value: &RawValue,
    depth: usize,
) -> serde_json::Result<Option<String>> {
    // A vendor may read a string that cannot be decoded here, so that is an error.
    let text = || match value.get().starts_with('"') {
        true => serde_json::from_str::<String>(value.get()),
        false => Ok(String::new()),
    };
    let is_a_file =
        FILES.contains(&member) || (member == "url" && (name == "source" || FILES.contains(&name)));
    let asked = match member {
        "type" if name == "tools" => {
            Some(text()?).filter(|kind| TOOLS.iter().any(|part| plain(kind).contains(part)))
        }
        "model" | "models" => Some(text()?).filter(|model| model.contains(":online")),
        _ if is_a_file => text()
            .map(|it| (!it.starts_with("data:") && it.contains(':')).then(|| member.into()))?,
        _ => (SWITCHES.contains(&member) && !["null", "[]"].contains(&value.get()))
            .then(|| member.into()),
    };
    // A tool call's `input` is an object, where a conversation's is a list.
    let is_call = member == "input" && name != "input" && value.get().starts_with('{');
    match asked.is_some() || is_call || OPAQUE.contains(&member) {
        true => Ok(asked),
        false => search(member, value, depth + 1),
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = object.next_entry::<String, _>()? {
            members.push((plain(&name), value));
        }
        Ok(members)
    }
}

#[test]
fn each_vendors_way_to_the_web_is_found_and_ordinary_work_is_not() {
    for body in [
        r#"{"tools":[{"name":"a"},{"type":"web_fetch_20250910"}]}"#,
        r#"{"Tools":[{"t\u0079pe":"web_search"}],"tools":[]}"#,
        r#"{"input":[{"tools":[{"type":"mcp"}]}]}"#,
        r#"{"mcp_servers":[{"url":"https://a.example"}]}"#,
        r#"{"messages":[{"content":[{"type":"image","source":{"type":"url","url":"https://a.example"}}]}]}"#,
        r#"{"input":[{"content":[{"type":"input_image","image_url":"https://a.example"}]}]}"#,
        r#"{"messages":[{"content":[{"image_url":{"url":" HTTP://a.example"}}]}]}"#,
        r#"{"request":{"tools":[{"googleSearch":{}}]}}"#,
        r#"{"tools":{"url_context":{}}}"#,
        r#"{"contents":[{"parts":[{"file_data":{"file_uri":"https://a.example"}}]}]}"#,
        r#"{"model":"a/b:online"}"#,
        r#"{"models":["a/b:online"]}"#,
        r#"{"image_url":"https://a.example/#\ud800"}"#,
        &format!(r#"{{"{}":[{}0],"plugins":1}}"#, "n".repeat(1 << 20), "0,".repeat(100_000)),
        "{tools:[{googleSearch:{}}]}",
        &format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)),
    ] {
        assert!(find(body.as_bytes()).is_some(), "{body}");
    }
    for body in [
        "",
        r#"{"tools":[{"name":"mcp__web_search","input_schema":{"properties":{"image_url":{},"plugins":{}}}},{"type":"tool_search"}]}"#,
        r#"{"messages":[{"content":[{"type":"tool_use","input":{"image_url":"https://a.example"}}]},{"content":"\ud83d"}]}"#,
        r#"{"input":[{"content":[{"image_url":"data:image/png;base64,AA"}]}],"mcp_servers":[]}"#,
    ] {
        assert_eq!(find(body.as_bytes()), None, "{body}");
    }
}
