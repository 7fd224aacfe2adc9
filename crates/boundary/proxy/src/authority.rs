//! A CA for one boot of one sandbox. Its key is never on disk, and never in the guest.

use brig_egress::Host;
use brig_protocol::Sensitive;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

/// The certificate authority that the guest trusts, and that signs a certificate for each intercepted host.
#[derive(Serialize, Deserialize)]
pub struct Authority {
    name: String,
    key: Sensitive,
    /// The CA's own certificate, in DER.
    pub certificate: Vec<u8>,
}

impl Authority {
    pub fn new(sandbox: &str) -> Result<Authority, rcgen::Error> {
        let name = format!("{sandbox:.50} secret proxy");
        let key = KeyPair::generate()?;
        let certificate = description(&name).self_signed(&key)?.der().to_vec();
        Ok(Authority { name, key: Sensitive(key.serialize_der()), certificate })
    }

    pub(crate) fn issue_for(
        &self,
        host: &Host,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
        let issuer = Issuer::new(description(&self.name), KeyPair::try_from(&self.key.0[..])?);
        let mut leaf = CertificateParams::new([host.to_string()])?;
        let key = KeyPair::generate()?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python has required this extension since 3.13.
        leaf.use_authority_key_identifier_extension = true;
        Ok((
            leaf.signed_by(&key, &issuer)?.into(),
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        ))
    }
}

fn description(name: &str) -> CertificateParams {
    let mut description = CertificateParams::default();
    description.distinguished_name.push(DnType::CommonName, name);
    description.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    description.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    description
}
