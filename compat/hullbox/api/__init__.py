"""The native API. Each module lists its operations, and the routes and the OpenAPI document follow from them."""
