// oidc-provider with its defaults, which give all but `sub` only through UserInfo.
// The login `lead.staff.finance` is lead@acme.example, in two groups.
// It is run from beside its node_modules.
import Provider from "oidc-provider";

const { PORT, CONSOLE } = process.env;
const provider = new Provider(`http://127.0.0.1:${PORT}`, {
  clients: [
    { client_id: "macp", client_secret: "hush", redirect_uris: [`${CONSOLE}/oidc/callback`] },
  ],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  findAccount: (_context, login) => ({
    accountId: login,
    claims: () => ({
      sub: login,
      email: `${login.split(".")[0]}@acme.example`,
      email_verified: true,
      groups: login.split(".").slice(1),
    }),
  }),
});
provider.listen(Number(PORT), "127.0.0.1");
