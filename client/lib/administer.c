/* What an administrator may do to a tenant. */
#include "client/lib/call.h"

static ck_status open_call(ck_call *call, bool complete, ck_reply_reader *read, void *target)
{
    CK_TRY(ck_call_open_for_reply(call, read, target));
    CK_TRY(ck_client_check_feature(call->client, "administer", &call->error));
    return complete ? CK_OK : ck_invalid(&call->error, "a name is NULL");
}

cktile_status cktile_tenant_remove_name(cktile_client *client, const char *tenant, const char *name)
{
    Ckwire__RemoveTenantName body = CKWIRE__REMOVE_TENANT_NAME__INIT;
    body.tenant = (char *)tenant;
    body.name = (char *)name;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, REMOVE_TENANT_NAME, remove_tenant_name, &body);
    return ck_call_finish(&call, open_call(&call, tenant && name, NULL, NULL), NULL);
}

static ck_status read_count(void *count, const Ckwire__Done *done, ck_error *error)
{
    (void)error;
    *(uint64_t *)count = done->disconnected;
    return CK_OK;
}

cktile_status cktile_tenant_disconnect(cktile_client *client, const char *tenant, uint64_t *count)
{
    Ckwire__Disconnect body = CKWIRE__DISCONNECT__INIT;
    body.tenant = (char *)tenant;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, DISCONNECT, disconnect, &body);
    return ck_call_finish(&call, open_call(&call, tenant != NULL, count ? read_count : NULL, count), NULL);
}
