//! Arguments and message properties to and from JSON, with the errors of the API.

use super::input::{self, Object};
use super::{Error, Result};
pub use crate::message::json::{from_table, from_value, text};
use crate::message::{FieldTable, Properties, Property, json};

pub fn to_table(object: &Object) -> Result<FieldTable> {
    json::to_table(object).map_err(|error| Error::invalid(error.to_string()))
}

/// As [`to_table`], for arguments, where `null` is most likely a mistake.
pub fn to_arguments(object: &Object) -> Result<FieldTable> {
    match object.iter().find(|(_, json)| json.is_null()) {
        Some((name, _)) => Err(Error::invalid(format!("null_not_allowed: argument '{name}'"))),
        None => to_table(object),
    }
}

/// The wire form of properties. Unknown names are ignored, as RabbitMQ does.
pub fn to_properties(object: &Object) -> Result<Vec<u8>> {
    let mut values = Vec::new();
    for (property, name) in Property::ALL {
        let Some(json) = object.get(name).filter(|json| !json.is_null()) else { continue };
        let value = match property {
            Property::Headers => {
                let headers = input::as_object(json.clone()).map(|headers| to_table(&headers)).transpose()?;
                headers.map(|headers| headers.view().as_bytes().to_vec()).ok_or("an object")
            }
            Property::DeliveryMode | Property::Priority => {
                input::as_integer::<u8>(json).map(|value| vec![value]).ok_or("an integer from 0 to 255")
            }
            Property::Timestamp => {
                input::as_integer::<u64>(json).map(|value| value.to_be_bytes().to_vec()).ok_or("seconds since 1970")
            }
            _ => json.as_str().filter(|text| text.len() <= 255).map(Vec::from).ok_or("a string of at most 255 bytes"),
        };
        values.push((property, value.map_err(|wanted| Error::invalid(format!("property '{name}' must be {wanted}")))?));
    }
    let changes: Vec<_> = values.iter().map(|(property, value)| (*property, Some(&value[..]))).collect();
    Ok(Properties::default().with(&changes))
}

pub fn from_properties(properties: Properties<'_>) -> Object {
    let field = |(property, name): (Property, &str)| {
        let raw = properties.get(property)?;
        let json = match property {
            Property::Headers => from_table(properties.headers()).into(),
            Property::DeliveryMode | Property::Priority => raw.first().copied().into(),
            Property::Timestamp => properties.timestamp().into(),
            _ => text(raw).into(),
        };
        Some((name.to_owned(), json))
    };
    Property::ALL.into_iter().filter_map(field).collect()
}
