"""Says how the disk of each built-in template is made from `base`'s.

A `recipe.Recipe` is a shell script and the packages that it installs. `table` has the recipe of each template, and the
other modules each define one. To add a template, write its module and its script, and name it in `table` and in
`hullbox.domain.templates.built_in`. Set-up, the settings, the worker and the engine all follow those two tables.
"""
