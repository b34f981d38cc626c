//! A schema registry of the user's own, over the Confluent API.

use anyhow::{Context, Result, anyhow};
use reqwest::Url;
use schema_registry_converter::async_impl::schema_registry::{
    SrSettings, get_all_subjects, get_schema_by_id, post_schema,
};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{SchemaType, SuppliedSchema};
use std::time::Duration;

pub(crate) struct Registry {
    settings: SrSettings,
    /// Without the credentials.
    shown: Url,
}

impl Registry {
    /// `url` may hold `USER:PASSWORD@`.
    pub fn new(url: &str) -> Result<Self> {
        let mut shown = Url::parse(url)
            .ok()
            .filter(Url::has_host)
            .context("the schema registry is not a URL such as http://HOST:8081")?;
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(shown.username()), shown.password().map(decode));
        let _ = (shown.set_username(""), shown.set_password(None));
        let mut settings = SrSettings::new_builder(shown.as_str().trim_end_matches('/').to_owned());
        if !user.is_empty() {
            settings.set_basic_authorization(&user, password.as_deref());
        }
        Ok(Self { settings: settings.set_timeout(Duration::from_secs(5)).build()?, shown })
    }

    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let schema = SuppliedSchema::new(Some(subject.to_owned()), SchemaType::Avro, schema.to_owned());
        let registered = post_schema(&self.settings, subject.to_owned(), schema).await;
        registered.map(|schema| schema.id).map_err(|error| self.explain(&format!("register {subject} with"), error))
    }

    pub async fn check(&self) -> Result<()> {
        get_all_subjects(&self.settings).await.map(drop).map_err(|error| self.explain("reach", error))
    }

    /// `None` where the registry does not know the id. An outage is an error.
    pub async fn schema(&self, id: u32) -> Result<Option<String>> {
        match get_schema_by_id(id, &self.settings).await {
            Ok(registered) => Ok(Some(registered.schema)),
            Err(error) if error.retriable => Err(self.explain("reach", error)),
            Err(_) => Ok(None),
        }
    }

    fn explain(&self, action: &str, error: SRCError) -> anyhow::Error {
        let cause = error.cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        anyhow!("cannot {action} the schema registry at {}: {}{cause}", self.shown, error.error)
    }
}
