"""Who is calling, with what role and scope, and for how long that holds. The API and the console share it."""
