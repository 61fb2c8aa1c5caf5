//! Tools, and whatever offers them.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub input_schema: Value,
}

impl Tool {
    /// Each parameter is a name, a JSON type and a description. The first `required` must be given.
    pub fn new(
        name: &str,
        description: &str,
        required: usize,
        parameters: &[(&str, &str, &str)],
    ) -> Self {
        let properties: Value = parameters
            .iter()
            .map(|(name, kind, about)| (*name, json!({ "type": kind, "description": about })))
            .collect();
        let required: Vec<_> = parameters[..required].iter().map(|(name, ..)| name).collect();
        let input_schema =
            json!({ "type": "object", "properties": properties, "required": required });
        Self { name: name.into(), description: description.into(), input_schema }
    }
}

/// A board, or anything else that offers a seat tools. It knows which seat it serves.
pub trait Tools: Send {
    fn list(&self) -> Vec<Tool>;
    /// The tools that it has and does not list.
    fn withheld(&self) -> Vec<String> {
        Vec::new()
    }
    /// Is only called with a name from `list`.
    fn call(&mut self, name: &str, arguments: Value) -> Result<String>;
}

/// Opens a board inside the gateway's process.
pub type ToolsFactory = Box<dyn FnOnce() -> Result<Box<dyn Tools>>>;
