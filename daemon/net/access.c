#include "daemon/net/access.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/lines.h"

#define LEAST_TOKEN_BYTES 16
#define MOST_TOKEN_BYTES 1024
#define TENANT_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:@-"
#define SPACES " \t\r\n"

typedef struct ck_token {
    ck_digest digest;
    char tenant[64];
} ck_token;

ck_status ck_tls_fail(ck_error *error, ck_status status, const char *what)
{
    const unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return ck_fail(error, status, "%s: %s", what, reason ? reason : "TLS failed");
}

static ck_status load_certificate(ck_credentials *self, const char *certificate, const char *key,
                                  ck_error *error)
{
    if (!certificate || !key)
        return ck_fail(error, CK_INVALID_ARGUMENT, "TLS needs both tls_certificate and tls_key");
    self->tls = SSL_CTX_new(TLS_server_method());
    if (!self->tls || !SSL_CTX_set_min_proto_version(self->tls, TLS1_3_VERSION))
        return ck_tls_fail(error, CK_INTERNAL, "cannot set up TLS 1.3");
    SSL_CTX_set_mode(self->tls, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_num_tickets(self->tls, 0);
    /* An empty passphrase, so that an encrypted key fails and does not prompt. */
    SSL_CTX_set_default_passwd_cb_userdata(self->tls, "");
    if (SSL_CTX_use_certificate_chain_file(self->tls, certificate) != 1)
        return ck_tls_fail(error, CK_INVALID_ARGUMENT, certificate);
    if (SSL_CTX_use_PrivateKey_file(self->tls, key, SSL_FILETYPE_PEM) != 1 ||
        !SSL_CTX_check_private_key(self->tls))
        return ck_tls_fail(error, CK_INVALID_ARGUMENT, key);
    return CK_OK;
}

ck_digest ck_digest_of(const char *token)
{
    ck_digest digest = {{0}};
    SHA256((const uint8_t *)token, strlen(token), digest.bytes);
    return digest;
}

const char *ck_credentials_tenant(const ck_credentials *self, const ck_digest *token)
{
    const char *tenant = NULL;
    for (size_t i = 0; i < self->token_count; i++)
        if (CRYPTO_memcmp(&self->tokens[i].digest, token, sizeof *token) == 0)
            tenant = self->tokens[i].tenant;
    return tenant;
}

/* No sentence repeats the line, since it holds a secret. */
static ck_status add_token(ck_credentials *self, char *line, ck_error *error)
{
    char *rest = NULL;
    const char *tenant = strtok_r(line, SPACES, &rest);
    if (!tenant || *tenant == '#')
        return CK_OK;
    const char *token = strtok_r(NULL, SPACES, &rest), *more = strtok_r(NULL, SPACES, &rest);
    ck_token entry = {0};
    if (!token || (more && *more != '#'))
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "a line is a tenant and a token, with spaces between them");
    if (tenant[strspn(tenant, TENANT_CHARACTERS)] || strlen(tenant) >= sizeof entry.tenant)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "a tenant has up to 63 letters, digits and marks of _.:@-");
    if (strlen(token) < LEAST_TOKEN_BYTES || strlen(token) > MOST_TOKEN_BYTES)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "a token has %d to %d characters; openssl rand -hex 24 makes one", LEAST_TOKEN_BYTES,
                       MOST_TOKEN_BYTES);
    entry.digest = ck_digest_of(token);
    if (ck_credentials_tenant(self, &entry.digest))
        return ck_fail(error, CK_INVALID_ARGUMENT, "an earlier line has the same token");
    memcpy(entry.tenant, tenant, strlen(tenant));
    ck_token *larger = reallocarray(self->tokens, self->token_count + 1, sizeof *larger);
    if (!larger)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "no memory for the tokens");
    self->tokens = larger;
    self->tokens[self->token_count++] = entry;
    return CK_OK;
}

static ck_status load_tokens(ck_credentials *self, const char *path, ck_error *error)
{
    ck_lines lines;
    CK_TRY(ck_lines_open(&lines, path, error));
    self->has_tokens = true;
    for (char *line; (line = ck_lines_next(&lines));)
        if (add_token(self, line, &lines.error) != CK_OK)
            break;
    return ck_lines_close(&lines, error);
}

ck_status ck_credentials_load(ck_credentials *self, const char *certificate, const char *key,
                              const char *tokens, ck_error *error)
{
    *self = (ck_credentials){0};
    if (((certificate || key) && load_certificate(self, certificate, key, error) != CK_OK) ||
        (tokens && load_tokens(self, tokens, error) != CK_OK)) {
        ck_credentials_free(self);
        return error->status;
    }
    return CK_OK;
}

void ck_credentials_free(ck_credentials *self)
{
    SSL_CTX_free(self->tls);
    free(self->tokens);
    *self = (ck_credentials){0};
}
