"""How people name a secret, and say what it is, in the most used languages."""

# ruff: noqa: RUF001
from typing import NamedTuple


class Language(NamedTuple):
    """One language's words, separated by commas. A name may be a stem, to which the language adds endings."""

    passwords: str
    """What people choose and remember."""
    tokens: str
    """What machines generate. Most languages also use the English words."""
    links: str
    """What can stand right before the value: "is", "to" as in "changed to", a particle."""
    logins: str = ""
    """What a user's name and a password are called together."""
    pointers: str = ""
    """What leads on to a value without naming the secret again: "oh, try this one", "and the new one"."""


LANGUAGES = {
    "English": Language(
        "password,passphrase,passcode,passwd,pwd,pw,p/w,pass,wifi code,wifi key,wi-fi key,network key,"
        "recovery key,"
        "passwords,pass word,pass phrase,old password:,new password:,old pw:,new pw:,"
        "pasword,passsword,passwrod,passowrd,passward,passwrd,passwod,pssword,paswd,pswd,psw",
        "token,key,secret,PAT,cookie",
        "is,was,to,from,be,it's,its,as,now,still,just,are,use,try,tried,being,remains",
        "credentials,creds,login,basic auth,sign in as,logged in as,log in with,log in as,"
        "logged in with,sign in with,logging in with",
        "it,this,that,that's,here,here's,one,new,old,other,current,correct,right,real,temporary,the,my,a,"
        "and,or,but,then,also,instead,i,we,you,go,think,should,will,changed,set,reset,rotated,updated,"
        "oh,ah,ok,okay,sure,yes,yeah,yep,no,thanks,sorry,oops,wait,actually,please,maybe",
    ),
    "Chinese": Language(
        "密码,密碼,口令",
        "密钥,秘钥,密鑰,金鑰,權杖,令牌,授权码",
        "是,为,為,成,用,了",
        "账号密码,帳號密碼,账密,用户名密码",
        "新的,旧的,现在,改,试试,这个",
    ),
    "Spanish": Language(
        "contraseña,contrasena,la contra,mi contra,clave",
        "llave,secreto",
        "es,era,a,por,sería,siendo",
        "credenciales",
        "la,nueva,anterior,ahora,y,o,esta,prueba,con",
    ),
    "Hindi": Language("पासवर्ड", "टोकन,कुंजी,एपीआई की,API की", "है,था,बदलकर,को,hai,ye,yeh,यह"),
    "Arabic": Language(
        "كلمة المرور,كلمة السر,كلمة مرور,كلمة سر,كلمه المرور,كلمه السر,باسورد,باسوورد,الرقم السري,رمز المرور",
        "مفتاح,توكن,رمز",
        "هي,هو,إلى,الى,كانت",
        "بيانات الدخول",
    ),
    "Portuguese": Language(
        "senha,palavra-passe",
        "chave,segredo",
        "é,era,para,pra,eh,e",
        "credenciais",
        "nova,antiga,agora,ou,esta,essa,tenta",
    ),
    "Russian": Language(
        "пароль,пароля,паролем,пасс",
        "токен,ключ,секрет",
        "это,на,был,такой,теперь,будет",
        "доступы",
        "новый,старый,а,и,или,вот,этот,попробуй",
    ),
    "Japanese": Language(
        "パスワード,のパスは,、パスは,のパスを,パスフレーズ,暗証番号,パスコード",
        "トークン,キー,シークレット",
        "は,を,が",
        "認証情報",
    ),
    "German": Language(
        "passwort,kennwort",
        "schlüssel",
        "ist,lautet,war,auf,zu,heißt,jetzt",
        "zugangsdaten",
        "das,neue,alte,und,oder,es,hier,dieses,versuch",
    ),
    "French": Language(
        "mot de passe,mdp",
        "clé,clef,jeton",
        "est,c'est,était,en,par,pour,à",
        "identifiants",
        "le,nouveau,l'ancien,maintenant,et,ou,voici,celui-ci,essaie",
    ),
    "Korean": Language("비밀번호,비번,패스워드,암호", "토큰,키,시크릿", "는,은,를,을,가,이"),
    "Italian": Language("parola d'ordine", "chiave,segreto", "è,era,con,e',diventata", "credenziali"),
    "Turkish": Language("şifre,ŞİFRE,sifre,parola", "anahtar", "şu,olarak,ise"),
    "Polish": Language("hasło,haslo,hasłem", "klucz", "to,jest,na,brzmi"),
    "Indonesian": Language("kata sandi,sandi", "kunci", "adalah,yaitu,menjadi,jadi,itu,nya,ini,saya,aku"),
    "Vietnamese": Language("mật khẩu,mat khau", "khóa,khoá", "là,la,thành"),
    "Dutch": Language("wachtwoord", "sleutel", "is,was,naar,luidt", "inloggegevens"),
    "Swedish": Language("lösenord", "nyckel", "är"),
    "Czech": Language("heslo", "klíč", "je"),
    "Persian": Language("رمز عبور,گذرواژه,پسورد", "", "است"),
    "Hebrew": Language("סיסמה,סיסמא", "", "היא"),
    # Unicode has two ways to write one letter of this word.
    "Bengali": Language("পাসও\u09af\u09bcার্ড,পাসও\u09dfার্ড", "টোকেন", "হল,হলো,হচ্ছে,ছিল"),
    "Urdu": Language("پاس ورڈ,پاسورڈ", "ٹوکن", "ہے,تھا,یہ"),
    "Thai": Language("รหัสผ่าน", "", "คือ"),
}
ENGLISH = frozenset(",".join(LANGUAGES["English"]).split(","))


def words(column: str) -> list[str]:
    """One column's words in every language."""
    found = (word for language in LANGUAGES.values() for word in getattr(language, column).split(","))
    return list(dict.fromkeys(filter(None, found)))
