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
    let inner = match value.get().as_bytes()[0] {
        b'[' | b'{' if depth == MAX_DEPTH => {
            return Ok(Some("a body that is nested too deeply".into()));
        }
        b'[' => serde_json::from_str::<Vec<_>>(value.get())?
            .into_iter()
            .map(|it| (name.into(), it))
            .collect(),
        b'{' => value.deserialize_map(Members)?,
        _ => Vec::new(),
    };
    for (member, value) in inner {
        let text = || serde_json::from_str::<String>(value.get()).unwrap_or_default();
        let is_a_file = FILES.contains(&&*member)
            || (member == "url" && (name == "source" || FILES.contains(&name)));
        let asks = match &*member {
            "type" if name == "tools" => TOOLS.iter().any(|part| plain(&text()).contains(part)),
            "model" => text().contains(":online"),
            _ if is_a_file => !text().starts_with("data:") && text().contains(':'),
            other => SWITCHES.contains(&other) && !["null", "[]"].contains(&value.get()),
        };
        if asks {
            return Ok(Some(if ["type", "model"].contains(&&*member) { text() } else { member }));
        }
        // A tool call's `input` is an object, where a conversation's is a list.
        let is_call = member == "input" && name != "input" && value.get().starts_with('{');
        if !OPAQUE.contains(&&*member)
            && !is_call
            && let Some(found) = search(&member, value, depth + 1)?
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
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
