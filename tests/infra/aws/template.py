"""The template as CloudFormation would see it, with made-up values for what AWS would choose."""

import base64
import re

import yaml

from tests.support.paths import CHECKOUT

INFRA = CHECKOUT / "infra"
FLEET = "cage"
GIVEN = {
    "AWS::StackName": FLEET,
    "AWS::Region": "us-east-1",
    "AWS::Partition": "aws",
    "AWS::AccountId": "123456789012",
    "Source": "https://example.com/goldcage-0.1.0-py3-none-any.whl",
    "Bucket": "bucket",
    "Bucket.Arn": "arn:aws:s3:::bucket",
}


class _Loader(yaml.SafeLoader):
    pass


def _short_form(loader, name, node):
    scalar = isinstance(node, yaml.ScalarNode)
    value = loader.construct_scalar(node) if scalar else loader.construct_sequence(node, deep=True)
    return {name if name == "Ref" else f"Fn::{name}": value}


_Loader.add_multi_constructor("!", _short_form)


def load(**given):
    """Each resource by name. A reference to a resource becomes its name, unless it is given."""
    whole = yaml.load((INFRA / "fleet.yaml").read_text(), _Loader)
    defaults = {name: each.get("Default", name) for name, each in whole["Parameters"].items()}

    def resolve(node, names):
        def fill(text, names):
            def one(found):
                name = found[1]
                return "${" + name[1:] + "}" if name[0] == "!" else str(names.get(name, name))

            return re.sub(r"\$\{(.+?)\}", one, text)

        if isinstance(node, list):
            return [resolve(each, names) for each in node]
        if not isinstance(node, dict):
            return node
        done = {}
        for key, value in node.items():
            if key.startswith("Fn::ForEach::"):
                for each in value[1]:
                    done |= resolve(value[2], names | {value[0]: each})
            else:
                done[fill(key, names)] = resolve(value, names)
        match done:
            case {"Ref": name} | {"Fn::GetAtt": str(name)}:
                return names.get(name, name)
            case {"Fn::Sub": [text, more]}:
                return fill(text, names | more)
            case {"Fn::Sub": text}:
                return fill(text, names)
            case {"Fn::FindInMap": [table, row, column]}:
                return whole["Mappings"][table][row][column]
            case {"Fn::Base64": text}:
                return base64.b64encode(text.encode()).decode()
        return done

    return resolve(whole["Resources"], defaults | GIVEN | given)


def of_type(resources, kind):
    return {name: r["Properties"] for name, r in resources.items() if r["Type"] == f"AWS::{kind}"}


def user_data(resources, pool):
    data = resources[f"{pool}LaunchTemplate"]["Properties"]["LaunchTemplateData"]
    return base64.b64decode(data["UserData"]).decode()


def grants(resources, holder):
    """Each (action, resource) that a role or a managed policy allows."""

    def listed(value):
        return value if isinstance(value, list) else [value]

    properties = resources[holder]["Properties"]
    return {
        (action, resource)
        for policy in properties.get("Policies", [properties])
        for statement in policy["PolicyDocument"]["Statement"]
        for action in listed(statement["Action"])
        for resource in listed(statement["Resource"])
    }
