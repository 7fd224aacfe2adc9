//! The settings' keys in a document, beside the document's own.

use schemars::Schema;
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess};
use serde_saphyr::Spanned;

use super::field::AnySetting;
use super::property::Place;
use super::table::{ALL, Layer};
use crate::document::keys::{AnyCase, MoreKeys, at_line};

/// Reads the keys that one place may have into a layer.
pub(crate) struct SettingKeys<'a> {
    place: Place,
    layer: &'a mut Layer,
}

pub(super) fn allowed_in(place: Place) -> impl Iterator<Item = &'static dyn AnySetting> {
    ALL.iter().copied().filter(move |setting| setting.is_allowed_in(place))
}

impl MoreKeys for SettingKeys<'_> {
    fn keys(&self) -> Vec<&'static str> {
        allowed_in(self.place).map(|setting| setting.key()).collect()
    }

    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        let setting = allowed_in(self.place)
            .find(|setting| setting.key() == key)
            .expect("it is one of `keys`");
        let (words, place) = if setting.is_list() {
            let list: Spanned<Option<Vec<String>>> = map.next_value()?;
            (list.value, list.referenced)
        } else {
            let word: Spanned<Option<String>> = map.next_value()?;
            (word.value.filter(|word| !word.is_empty()).map(|word| vec![word]), word.referenced)
        };
        let read = words.map_or(Ok(()), |words| setting.read(&words, Some(self.place), self.layer));
        read.map_err(|cause| M::Error::custom(at_line(&cause, place.line())))
    }
}

/// Reads a struct with `deserialize`, and returns it with the settings that stood among its keys.
pub(crate) fn with_settings<'de, D: Deserializer<'de>, T>(
    from: D,
    place: Place,
    deserialize: impl FnOnce(AnyCase<D, SettingKeys<'_>>) -> Result<T, D::Error>,
) -> Result<(T, Layer), D::Error> {
    let mut layer = Layer::default();
    let own = deserialize(AnyCase(from, SettingKeys { place, layer: &mut layer }))?;
    Ok((own, layer))
}

/// Reads a mapping that has nothing but settings.
pub(super) fn layer_in<'de, D: Deserializer<'de>>(
    from: D,
    place: Place,
) -> Result<Layer, D::Error> {
    #[derive(Deserialize)]
    struct NoOtherKeys {}
    with_settings(from, place, |keys| NoOtherKeys::deserialize(keys)).map(|(_, layer)| layer)
}

/// Reads a target's `overrides`.
pub(crate) fn overrides<'de, D: Deserializer<'de>>(from: D) -> Result<Layer, D::Error> {
    layer_in(from, Place::Overrides)
}

/// Adds the settings of a place to the properties of an object's schema.
pub(crate) fn add_to_schema(schema: &mut Schema, place: Place) {
    let properties = schema.ensure_object().entry("properties").or_insert(serde_json::json!({}));
    allowed_in(place).for_each(|setting| properties[setting.key()] = setting.schema());
}
