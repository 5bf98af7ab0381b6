"""Shows on the API page the `__init__` that `with_parameters` writes when a class is made."""

import inspect

import griffe


class Signatures(griffe.Extension):
    def on_class_members(self, *, cls, **kwargs):
        if not any(each.callable_path.endswith(".with_parameters") for each in cls.decorators):
            return
        parameters = [
            griffe.Parameter(
                name, kind=griffe.ParameterKind[each.kind.name.lower()], default=repr(each.default)
            )
            for name, each in inspect.signature(griffe.dynamic_import(cls.path)).parameters.items()
        ]
        init = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
        cls.set_member("__init__", init)
